"""Runs clang-tidy on C++ sources, through the units in which a build folder compiles them."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = ["clang-tidy-22", "--quiet", f"--config-file={Path(__file__).parents[1] / '.clang-tidy'}"]
# The one check that looks at no included file. It gets the few sources that could fail it.
USING_CHECK = "--checks=-*,misc-unused-using-decls"
USING = re.compile(r"^\s*using [\w:]+;", re.MULTILINE)
# By unit. The emulator defines NVIDIA's functions, whose headers can take no NOLINT.
EXEMPT = {"emulator": ["--checks=-readability-inconsistent-declaration-parameter-name"]}


def commands(build: Path, sources: set[Path]) -> list[list[str]]:
    found = []
    alone = set(sources)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"]).resolve()
        if unit.parent != build.resolve() / "units":
            continue
        members = sources & {Path(name).resolve() for name in unit.read_text().split('"')[1::2]}
        alone -= members
        if members:
            found.append([*TIDY, *EXEMPT.get(unit.stem, []), f"-p={build}", str(unit)])
        words = shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        for member in members:
            if USING.search(member.read_text()):
                found.append([*TIDY, USING_CHECK, str(member), "--", *flags])
    return found + [[*TIDY, f"-p={build}", str(source)] for source in sorted(alone)]


def passes(command: list[str]) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--extra-arg", required=True, help="one more flag for the compiler")
    arguments = parser.parse_args()
    work = commands(arguments.build, {source.resolve() for source in arguments.sources})
    work = [[tidy, f"--extra-arg={arguments.extra_arg}", *rest] for tidy, *rest in work]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, work)).count(False)
    if failures:
        sys.exit(f"clang-tidy failed in {failures} of {len(work)} runs")


if __name__ == "__main__":
    main()

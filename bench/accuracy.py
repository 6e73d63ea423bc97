"""Checks tilecast's answer on every exported file against the stored float64 references."""

import argparse
import re
import sys
from pathlib import Path

import tilecast as tc

from bench import suite
from bench.reference import Reference

TOLERANCE = 1e-4


def reference_paths(model_path: Path) -> list[Path]:
    return sorted(model_path.parent.glob(f"{model_path.stem}.*.npz"))


def check(model_path: Path, *, threads: int | None, optimize: bool) -> bool:
    """Prints the error of each case, and says whether all are within the tolerance."""
    passed = True
    try:
        model = tc.load(model_path, threads=threads, optimize=optimize)
        for path in reference_paths(model_path):
            reference = Reference.load(path)
            error = reference.error(model.run(reference.inputs))
            within = error <= TOLERANCE
            print(f"{'ok' if within else 'FAIL':4}  {error:7.1e}  {path}", flush=True)
            passed &= within
    except (ValueError, LookupError, RuntimeError, OSError) as refusal:
        print(f"FAIL  {model_path}: {type(refusal).__name__}: {refusal}", flush=True)
        return False
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex for the files' paths")
    parser.add_argument("--directory", type=Path, default=suite.DIRECTORY, help="searched in depth")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--optimize", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()

    paths = [
        path
        for path in sorted(arguments.directory.rglob("*.onnx"))
        if re.search(arguments.filter, str(path)) and reference_paths(path)
    ]
    if not paths:
        sys.exit(f"no matching model in {arguments.directory}: run python -m bench.export first")
    passed = sum(check(p, threads=arguments.threads, optimize=arguments.optimize) for p in paths)
    print(f"{passed} of {len(paths)} models are within {TOLERANCE:.0e} relative L2 of float64")
    sys.exit(passed != len(paths))


if __name__ == "__main__":
    main()

"""Builds the source package, and from it a repaired wheel for each of the given interpreters."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
CORES = len(os.sched_getaffinity(0))
SOURCE = "tilecast-*.tar.gz"
# The build folder lies in the unpacked sources, so that ccache sees the same relative paths.
BUILD_FOLDER = "--config-settings=build-dir=build"


def build_environment(scratch: Path) -> dict[str, str]:
    """For builds under `scratch` that take the pinned dependencies and share their objects."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return inherited | {
        "CXX": os.environ.get("CXX", "c++"),  # Each interpreter would name its own.
        "TMPDIR": str(scratch),
        "CCACHE_BASEDIR": str(scratch),
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_BUILD_PARALLEL_LEVEL": str(CORES),
        # Make compiles in each target's own folder, also where another project includes tilecast.
        "CMAKE_GENERATOR": "Unix Makefiles",
        "CMAKE_ARGS": "-DTILECAST_FETCH=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("interpreters", nargs="+")
    arguments = parser.parse_args()
    folder = arguments.folder
    for old in folder.glob("tilecast-*"):
        old.unlink()

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        environment = build_environment(scratch)
        # The system's patchelf may be too old.
        environment["PATH"] = str(Path(sys.executable).parent) + os.pathsep + environment["PATH"]

        def run(*command: str | Path) -> None:
            subprocess.run(command, env=environment, check=True)

        def build_wheel(interpreter: str) -> None:
            venv = Path(tempfile.mkdtemp(dir=scratch))
            run(interpreter, "-m", "venv", venv)
            pip: list[str | Path] = [venv / "bin/pip", "--no-cache-dir"]
            run(*pip, "wheel", "--no-deps", BUILD_FOLDER, "-w", venv, *folder.glob(SOURCE))
            run(sys.executable, "-m", "auditwheel", "repair", "-w", folder, *venv.glob("*.whl"))

        run(sys.executable, "-m", "build", "--sdist", "-o", folder, ROOT)
        first, *others = arguments.interpreters
        build_wheel(first)
        # The library is in the cache by now, and the bindings take one core each.
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(build_wheel, others))


if __name__ == "__main__":
    main()

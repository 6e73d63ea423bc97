"""A C++ program that has its own libprotobuf takes tilecast in each way that CMake offers."""

import shutil
import tarfile
from pathlib import Path

import pytest
import tilecast as tc

PINNED = ["-DTILECAST_FETCH=ON", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]


@pytest.fixture
def sources(source_package, tmp_path):
    with tarfile.open(source_package) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / source_package.name.removesuffix(".tar.gz")


@pytest.fixture
def build_and_run(run, case, tmp_path):
    def build_and_run(*options):
        shutil.copytree(Path(__file__).parent / "program", tmp_path / "program")
        run("cmake", "-S", "program", "-B", "program/build", *options)
        run("cmake", "--build", "program/build")
        assert run("program/build/program", "cnn.onnx", "image.npy", "logits.npy") == "IR 10\n"
        case.check("logits.npy")

    return build_and_run


@pytest.mark.parametrize("libraries", ["the system's", "pinned"])
def test_find_package(run, build_and_run, sources, case, tmp_path, libraries):
    build = Path(tc.__file__).parents[2]
    if libraries == "pinned":
        build = sources / "build"
        run("cmake", "-S", sources, "-B", build, *PINNED)
        run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    shutil.copytree(sources / "examples", tmp_path / "examples")
    shutil.rmtree(sources)

    build_and_run(f"-DCMAKE_PREFIX_PATH={prefix}")
    run(prefix / "bin/tilecast", "run", "cnn.onnx", "--input", "image=image.npy", "-o", "out")
    case.check(f"out/{case.output}.npy")
    run("cmake", "-S", "examples", "-B", "examples/build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "examples/build")


def test_add_subdirectory(run, build_and_run, sources, tmp_path):
    build_and_run(f"-DTILECAST_FOLDER={sources}", *PINNED)
    # The program names no build type, and tilecast is optimised all the same.
    assert "-O3" in (sources / "build/src/CMakeFiles/tilecast.dir/flags.make").read_text()
    run("cmake", "--install", "program/build", "--prefix", "prefix")
    assert [path.name for path in (tmp_path / "prefix").glob("*/*")] == ["program"]

"""The wheels and the source package in dist/, and the git URL, each in a new environment."""

import os
import re
import sys
import zipfile

import pytest
from wheels import BUILD_FOLDER

PYTHONS = os.environ["PYTHONS"].split()
# What every Linux with a C++ program on it has.
RUNTIME = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux-[\w-]+)\.so\.\d")

RUN_A_MODEL = """
import numpy, tilecast
tilecast.load("cnn.onnx").save("cnn.tcm")
[logits] = tilecast.load("cnn.tcm").run({"image": numpy.load("image.npy")}).values()
numpy.save("logits.npy", logits)
"""
TIME_THE_IMPORT = """
import numpy, time
start = time.thread_time()
import tilecast
print(time.thread_time() - start)
"""
COMPILE_WITH_TORCH = """
import torch
layer, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
torch.testing.assert_close(torch.compile(layer, backend="tilecast")(x), layer(x))
import sys
print(sys.modules["tilecast"].__file__)
"""


@pytest.fixture
def install_and_run(run, case, tmp_path):
    def install_and_run(python, *arguments, **variables):
        run(python, "-m", "venv", "venv")
        run("venv/bin/pip", "install", "--no-cache-dir", *arguments, **variables)
        run("venv/bin/python", "-c", RUN_A_MODEL)
        case.check("logits.npy")
        run("venv/bin/tilecast", "run", "cnn.tcm", "--input", "image=image.npy", "-o", "out")
        case.check(f"out/{case.output}.npy")

    return install_and_run


@pytest.fixture
def wheel_for(run, checkout):
    def wheel_for(python):
        tag = run(python, "-c", "import sys; print('cp%d%d' % sys.version_info[:2])").strip()
        [wheel] = checkout.glob(f"dist/tilecast-*-{tag}-{tag}-manylinux*.whl")
        return wheel

    return wheel_for


@pytest.mark.parametrize("python", PYTHONS)
def test_a_wheel(run, install_and_run, wheel_for, tmp_path, python):
    wheel = wheel_for(python)
    install_and_run(python, wheel)
    seconds = min(float(run("venv/bin/python", "-c", TIME_THE_IMPORT)) for _ in range(5))
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB, import {seconds * 1e3:.1f} ms")
    assert wheel.stat().st_size < 10e6 and seconds < 0.05

    [module] = tmp_path.glob("venv/lib/python3.*/site-packages/tilecast/_core.*.so")
    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", module, "venv/bin/tilecast"))
    assert needed and all(map(RUNTIME.fullmatch, needed)), needed
    # Another extension's fmt or Highway must not be bound in place of ours.
    exported = run("nm", "--dynamic", "--defined-only", "--demangle", module)
    assert not re.findall(r"^\w+ \w (?:fmt|hwy|protozero|nlohmann)::.*", exported, re.MULTILINE)

    names = zipfile.ZipFile(wheel).namelist()
    assert {"tilecast/py.typed", "tilecast/_core.pyi"} < set(names)
    for dependency in ("fmt", "highway", "protozero", "xxhash", "CLI11", "nanobind"):
        assert any(f"/licenses/{dependency}/LICENSE" in name for name in names), dependency


def test_pytorch_finds_the_back_end_in_a_wheel(run, wheel_for, tmp_path):
    python, site = os.environ["TORCH_PYTHON"], tmp_path / "site"
    run(python, "-m", "zipfile", "-e", wheel_for(python), site)
    assert run(python, "-c", COMPILE_WITH_TORCH, PYTHONPATH=site).startswith(str(site))


def test_the_source_package(install_and_run, source_package):
    install_and_run(sys.executable, BUILD_FOLDER, source_package)


def test_the_git_url_with_the_systems_libraries(install_and_run, checkout):
    """It builds the last commit, as `make build` does, whose objects it finds in the cache."""
    like_make = {"CMAKE_GENERATOR": "Ninja", "CMAKE_ARGS": "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"}
    install_and_run(sys.executable, BUILD_FOLDER, f"git+{checkout.as_uri()}", **like_make)

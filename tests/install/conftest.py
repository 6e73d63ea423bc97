"""A scratch folder outside the checkout, commands that see nothing of its build, and a model."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from networks import cnn, feeds_for
from reference import evaluate
from wheels import SOURCE, build_environment


@pytest.fixture
def run(tmp_path):
    """Runs a command there and gives its output."""
    environment = build_environment(tmp_path)
    folders = environment["PATH"].split(os.pathsep)
    environment["PATH"] = os.pathsep.join(
        f for f in folders if not shutil.which("tilecast", path=f)
    )

    def run(*command, **changes):
        variables = {name: str(x) for name, x in (environment | changes).items()}
        result = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def case(tmp_path):
    """A small CNN and an image as files, and a check of its logits against float64."""
    proto, feeds = cnn(), feeds_for(cnn, np.random.default_rng(0), 2, 32)
    onnx.save(proto, tmp_path / "cnn.onnx")
    np.save(tmp_path / "image.npy", feeds["image"])

    def check(path):
        np.testing.assert_allclose(np.load(tmp_path / path), evaluate(proto, feeds)[0], 1e-4, 1e-4)

    return SimpleNamespace(output=proto.graph.output[0].name, check=check)


@pytest.fixture
def checkout():
    return Path(__file__).parents[2]


@pytest.fixture
def source_package(checkout):
    [found] = (checkout / "dist").glob(SOURCE)
    return found

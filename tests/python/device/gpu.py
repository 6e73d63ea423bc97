"""Moving arrays to the GPU with their strides, and comparing what comes back."""

import os

import numpy as np
import pytest
import tilecast as tc
from helpers import assert_close

EMULATED = "emulator" in os.environ.get("LD_LIBRARY_PATH", "")
needs_hardware = pytest.mark.skipif(EMULATED, reason="the emulator is too slow, or has no PyTorch")


def up(array):
    return tc.asarray(array).to("cuda")


def down(tensor):
    assert tensor.device == "cuda"
    return (tensor.float() if str(tensor.dtype) == "bfloat16" else tensor).cpu().numpy()


def assert_same(tensor, expected):
    np.testing.assert_array_equal(down(tensor), expected, strict=True)


def assert_near(tensor, expected, tol=(1e-5, 1e-5)):
    assert_close(down(tensor), expected, tol)


def kernels_of(function):
    """The (kernel, algorithm) of each that a call runs, and its result."""
    with tc.profile() as p:
        result = function()
    rows = p.report()["kernels"]
    assert all(row["device"] == "cuda" for row in rows)
    return [(row["kernel"], row["algorithm"]) for row in rows for _ in range(row["calls"])], result

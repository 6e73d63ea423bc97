"""Kernels that change their method with size: streamed copies, long reductions, wide products."""

import numpy as np
import pytest
import tilecast as tc
from helpers import assert_close, sample
from numpy.testing import assert_array_equal

STREAMED_BYTES = 16 << 20


@pytest.fixture(scope="module")
def random_bytes():
    return np.random.default_rng(0).integers(0, 2**63, STREAMED_BYTES // 7).view(np.uint8)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("rows", [3, 64, 1024, 1003])
def test_streamed_transposes(random_bytes, dtype, rows):
    values = random_bytes.view(dtype)
    x = values[: len(values) // rows * rows].reshape(rows, -1)
    y = tc.asarray(x).T.contiguous()
    assert np.array_equal(y, x.T)
    assert np.array_equal(y.T.contiguous(), x)


def test_streamed_rows_and_formulas(random_bytes):
    x = random_bytes.view(np.int32)[: 2100 * 2100].reshape(2100, 2100)
    t = tc.asarray(x)
    assert np.array_equal(t + t.T, x + x.T)
    assert np.array_equal(t[:, 1:] - t[0, :-1], x[:, 1:] - x[0, :-1])
    assert np.array_equal(t[::-1, ::-1].contiguous(), x[::-1, ::-1])
    heads = x.ravel()[: 260 * 260 * 64].reshape(260, 260, 64).transpose(1, 0, 2)
    assert np.array_equal(tc.asarray(heads).contiguous(), heads)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(3, 20_000), (700, 130), (5, 9, 33), (1001, 3)])
def test_scans(rng, dtype, shape):
    x = rng.integers(-500, 500, shape).astype(dtype)
    if dtype == "float32":
        x.ravel()[rng.integers(0, x.size, 3)] = np.nan
    for axis in range(x.ndim):
        assert_array_equal(tc.argmax(x, axis), x.argmax(axis))
        assert_array_equal(tc.argmin(x, axis), x.argmin(axis))
        assert_array_equal(tc.sum(x, axis), x.sum(axis))
        assert_array_equal(tc.cumsum(x, axis), x.cumsum(axis))


@pytest.mark.parametrize("dtype", ["float64", "int8", "int32", "uint64"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((199, 270), (270, 131)),
        ((2, 1, 7, 5), (3, 5, 4)),
        ((40,), (40, 3)),
        ((30, 9), (9,)),
        ((3, 0), (0, 2)),
    ],
)
def test_wide_products(rng, dtype, left, right):
    a, b = sample(rng, dtype, *left), sample(rng, dtype, *right[::-1]).T
    assert_close(np.asarray(tc.matmul(a, b)), a @ b, (1e-12, 1e-12))

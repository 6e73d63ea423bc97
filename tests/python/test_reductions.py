"""Reductions, ArgMax, ArgMin and CumSum against NumPy, over any axes and dtypes."""

import itertools

import numpy as np
import pytest
from helpers import EXACT, ROUNDING, Graph, check, rounded

REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **how: np.abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt((x * x).sum(**how)),
    "ReduceSumSquare": lambda x, **how: (x * x).sum(**how),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
}
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])


def reduced(g, x, v, ops, axes, keepdims=0):
    """Adds each of the reductions of `x`, whose contents are `v`; returns what to expect."""
    how = {"axis": tuple(axes), "keepdims": bool(keepdims)}
    return {g.node(op, x, axes, keepdims=keepdims): REDUCTIONS[op](v, **how) for op in ops}


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize(
    "axes", [c for n in range(1, 5) for c in itertools.combinations((0, -3, 2, -1), n)], ids=str
)
def test_every_reduction_over_any_axes(noise, axes, keepdims):
    g = Graph()
    v = rounded(1 + noise(3, 5, 2, 19) / 16)  # Near one, so that a long product stays in range.
    for x in (g.input(v), g.Transpose(g.input(v.T))):
        check(g, reduced(g, x, v, REDUCTIONS, axes, keepdims))


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 65, 1000, 4099])
def test_lengths_along_and_across_memory(noise, length):
    g = Graph()
    v = noise(5, length)
    x, ops = g.input(v), ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1"]
    check(g, reduced(g, x, v, ops, [0]) | reduced(g, x, v, ops, [1]))


@pytest.mark.parametrize("shape", [(1 << 20,), (1 << 18, 3)], ids=str)
def test_long_sums_do_not_drift(shape):
    g = Graph()
    v = rounded(np.full(shape, 0.1))  # One running float32 total would be off by up to 1%.
    check(g, reduced(g, g.input(v), v, ["ReduceSum", "ReduceMean"], [0]), (2e-4, 0))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
def test_other_dtypes_keep_their_own_precision(rng, dtype, axis):
    g = Graph()
    limit = 2**25 if dtype == "int32" else 2**57
    v = rng.integers(-limit // 4, limit, (21, 35)).astype(dtype)
    ops = ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"]
    check(g, reduced(g, g.input(v, dtype), v, ops, [axis]), ROUNDING["float64"])


def test_missing_axes_mean_all_of_them_or_none(noise):
    g = Graph()
    v = noise(3, 4, 5)
    x = g.input(v)
    check(g, {g.ReduceSum(x, keepdims=0): v.sum(), g.ReduceSum(x, noop_with_empty_axes=1): v})


def test_an_empty_axis_gives_the_identity():
    g = Graph()
    x = g.input(np.zeros((2, 0)))
    identities = {"ReduceSum": 0, "ReduceProd": 1, "ReduceMax": -np.inf, "ReduceMin": np.inf}
    check(g, {g.node(op, x, [1]): np.full((2, 1), y) for op, y in identities.items()}, EXACT)


@each_dtype
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("op", "find"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_arg_extremes_break_ties_as_asked(rng, op, find, axis, dtype):
    g = Graph()
    v = rng.integers(-4, 5, (3, 18, 67))
    x, last = g.input(v, dtype), v.shape[axis] - 1 - find(np.flip(v, axis), axis)
    expected = {
        g.node(op, x, axis=axis): find(v, axis, keepdims=True),
        g.node(op, x, axis=axis, keepdims=0, select_last_index=1): last,
    }
    check(g, expected)


@each_dtype
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_cumsum(rng, axis, dtype):
    g = Graph()
    v = rng.integers(-99, 99, (3, 5, 37))
    x, forward = g.input(v, dtype), v.cumsum(axis)
    backward = np.flip(np.flip(v, axis).cumsum(axis), axis)
    expected = {
        g.CumSum(x, axis): forward,
        g.CumSum(x, axis, exclusive=1): forward - v,
        g.CumSum(x, axis, reverse=1): backward,
        g.CumSum(x, axis, exclusive=1, reverse=1): backward - v,
    }
    check(g, expected, EXACT)

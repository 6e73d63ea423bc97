"""The float32 element functions stay within 4 ulp over the whole range, specials included."""

import numpy as np
import pytest
import reference as ref
from helpers import Graph, load

MAX_ULPS = 4
FUNCTIONS = {"Erf": ref.erf, "Exp": np.exp, "Tanh": np.tanh, "Log": np.log, "Sigmoid": ref.sigmoid}
LIMITS = np.finfo(np.float32)


def run(op, x):
    g = Graph()
    y = g.node(op, g.input(x))
    return load(g.model(y)).run(g.feeds)[y]


def arguments():
    """Every binade of both signs, and densely where the functions bend, saturate or overflow."""
    patterns = np.arange(0, 0x7F800000, 30011, dtype=np.uint32).view(np.float32)
    dense = [np.linspace(0, 6, 30001), np.linspace(0.99, 1.01, 5001), np.linspace(6, 110, 20001)]
    edges = [LIMITS.smallest_subnormal, LIMITS.tiny, 88.72283, 88.72284, LIMITS.max, np.inf, np.nan]
    positive = np.concatenate([patterns, *dense, edges]).astype(np.float32)
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("op", FUNCTIONS)
def test_error_in_ulps(op):
    x = arguments()
    y = run(op, x)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[op](x.astype(np.float64))
        nearest = exact.astype(np.float32)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(y[~finite], nearest[~finite])

    x, y, exact = x[finite], y[finite], exact[finite]
    ulps = np.abs(y - exact) / np.spacing(np.abs(nearest[finite]))
    worst = np.argmax(ulps)
    assert ulps[worst] <= MAX_ULPS, f"{op}({x[worst]!r}) is {y[worst]!r}, not {exact[worst]!r}"


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("Erf", [-np.inf, -0.0, 0.0, np.inf], [-1, -0.0, 0.0, 1]),
        ("Tanh", [-np.inf, -0.0, 0.0, np.inf], [-1, -0.0, 0.0, 1]),
        ("Exp", [-np.inf, -200.0, 0.0, 200.0], [0, 0, 1, np.inf]),
        ("Log", [-0.0, 0.0, 1.0, np.inf], [-np.inf, -np.inf, 0, np.inf]),
        ("Sigmoid", [-np.inf, -200.0, 0.0, 200.0, np.inf], [0, 0, 0.5, 1, 1]),
    ],
)
def test_special_values_are_exact_with_their_sign(op, x, y):
    actual = run(op, x)
    np.testing.assert_array_equal(actual, y)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(y))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_value_gives_the_same_bits_in_any_lane_or_tail(op):
    for length in (1, 7, 37):
        y = run(op, np.full(length, 0.7))
        np.testing.assert_array_equal(y, run(op, np.full(64, 0.7))[:length])

"""Products in pairs against float64, with the operands whose rounding errors they would enlarge.

On a CPU that does not pair, the same bounds hold for the plain product.
"""

import numpy as np
import pytest
from helpers import LONG_SUM, Graph, assert_same_bits, check, load, reopened, rounded
from reference import gelu


def multiply(x, w, **options):
    """The result, and whether pairs gave it."""
    g = Graph()
    y = g.MatMul(g.input(x), w)
    model = load(g.model(y), **options)
    (step,) = (s for s in model.plan(g.feeds)["steps"] if s["kernel"] == "matmul")
    return model.run(g.feeds)[y], step["algorithm"].endswith("pairs")


def worst_error(y, x, w):
    """Of any element, against the root of the sum of its terms' squares."""
    size = np.sqrt(x**2 @ w**2)
    assert not y[size == 0].any()
    return (np.abs(y - x @ w) / np.where(size == 0, 1, size)).max()


@pytest.fixture
def cpu_pairs(noise):
    return multiply(noise(64, 512), noise(512, 512))[1]


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(24, 384, 384), (37, 769, 200), (250, 2001, 97), (131, 130, 1001)],
)
def test_ragged_shapes_on_any_number_of_threads(noise, cpu_pairs, rows, depth, columns):
    x, w = noise(rows, depth), noise(depth, columns)
    y, paired = multiply(x, w)
    assert paired == cpu_pairs
    assert worst_error(y, x, w) < 2e-5
    for threads in (1, 3, 16):
        assert_same_bits({"y": multiply(x, w, threads=threads)[0]}, {"y": y})


def test_they_can_be_turned_off(noise):
    assert not multiply(noise(64, 512), noise(512, 512), disable=["pairs"])[1]


def test_bias_residual_and_activation(noise):
    g = Graph()
    x, w, bias = noise(2, 25, 900), noise(900, 900) / 30, noise(900)
    x[0, 7] = x[1, 3:9, 5:] = w[:, 100] = 0
    skip = g.Neg(g.input(x))
    y = g.Gelu(g.Add(g.Add(g.MatMul(skip, w), bias), skip))
    check(g, {y: gelu(-x @ w + bias - x)}, LONG_SUM)


def unevenly(kind, x, w, rng):
    """Changes the operands in place. Each kind is harmless to a plain product."""
    depth, columns = w.shape
    some = rng.choice(depth, depth // 20, replace=False)
    run = slice(30, 30 + depth // 20)
    match kind:
        case "rows of any scale":
            x *= 10.0 ** rng.integers(-30, 30, (len(x), 1))
        case "columns of any scale":
            w[:, ::70] *= 10.0 ** rng.integers(-6, 6, w[:, ::70].shape[1])
        case "tiny weights":
            w *= 1e-5
        case "positive":
            x[:], w[:] = np.abs(x) + 10, np.abs(w) + 3
        case "rectified":
            x[:] = np.maximum(x - rng.uniform(0, 3, (len(x), 1)), 0)
        case "one-hot":
            x[:] = np.eye(depth)[rng.integers(depth, size=len(x))]
        case "spikes":
            x[np.arange(len(x)), rng.integers(depth, size=len(x))] = 10.0 ** rng.integers(
                9, size=len(x)
            )
        case "spiky weights":
            w[rng.integers(depth, size=9), rng.integers(columns, size=9)] = 1e4
        case "rescaled channels":
            x[:, some] *= 1e3
            w[some] /= 1e3
        case "rescaled neighbours":
            x[:, run] *= 1e3
            w[run] /= 1e3
        case "shrunken neighbours":
            x[:, run] /= 1e3
            w[run] *= 1e3
        case "dead channels":
            x[:, run] *= 1e6
            w[run] = 0
        case "a blind column":
            x[:, run] *= 1e6
            w[run, 77] = 0
        case "a nearly blind column":
            x[:, run] *= 1e4
            w[run, 77] /= 1e4
        case "pruned":
            w *= rng.random(w.shape) < 0.02
        case "dead columns":
            w[:, 5::100] = 0


KINDS = """rows of any scale, columns of any scale, tiny weights, positive, rectified, one-hot,
spikes, spiky weights, rescaled channels, rescaled neighbours, shrunken neighbours,
dead channels, a blind column, a nearly blind column, pruned, dead columns"""


@pytest.mark.parametrize("kind", [kind.strip() for kind in KINDS.split(",")])
def test_uneven_operands_keep_the_plain_accuracy(noise, rng, kind):
    x, w = noise(60, 700), noise(700, 640)
    unevenly(kind, x, w, rng)
    x, w = rounded(x), rounded(w)
    plain = worst_error(multiply(x, w, disable=["pairs"])[0], x, w)
    assert worst_error(multiply(x, w)[0], x, w) < max(2e-5, 3 * plain)


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("place", [0, 1, 2, 698, 699])
def test_an_outlier_changes_its_own_row_alone(noise, precision, value, place):
    x, w = noise(30, 700), noise(700, 320)
    clean = multiply(x, w, precision=precision)[0]
    x[8, place] = value
    y = multiply(x, w, precision=precision)[0]
    assert_same_bits({"y": np.delete(y, 8, 0)}, {"y": np.delete(clean, 8, 0)})
    if precision == "exact":
        np.testing.assert_allclose(y[8], x[8] @ w, 1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("place", [0, 2, 699])
def test_an_outlying_weight_changes_its_own_column_alone(noise, value, place):
    x, w = noise(30, 700), noise(700, 320)
    w[place, 40] = value
    y = multiply(x, w)[0]
    np.testing.assert_allclose(y, x @ w, 1e-4, 1e-3)


@pytest.mark.parametrize("depth", [256, 300, 1000, 1600])
def test_int16_pairs_are_the_plain_int16_product(noise, rng, cpu_pairs, depth):
    x, w = noise(40, depth), noise(depth, 500)
    x[np.arange(40), rng.integers(depth, size=40)] = 1e3
    x[5], x[6], w[:, 9], w[:, 10] = 1, -1, 1, -1
    y, paired = multiply(x, w, precision="fast")
    assert paired == cpu_pairs
    assert_same_bits({"y": y}, {"y": multiply(x, w, precision="fast", disable=["pairs"])[0]})


def test_staged_rows_are_not_those_of_an_earlier_run(noise):
    g = Graph()
    w = noise(400, 400) / 20
    y = g.MatMul(g.MatMul(g.input(noise(30, 400)), w), w)
    model = reopened(load(g.model(y)))
    requests = [{"input_0": noise(30, 400).astype(np.float32)} for _ in range(3)]
    for _ in range(2):
        for feeds, together in zip(requests, model.run_many(requests), strict=True):
            np.testing.assert_allclose(together[y], feeds["input_0"] @ w @ w, *LONG_SUM)
            assert_same_bits(model.run(feeds), together)
        requests.reverse()

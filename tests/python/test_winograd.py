"""Winograd convolution against float64, with the outliers that its transforms would spread."""

import numpy as np
import pytest
from helpers import LONG_SUM, Graph, assert_close, assert_same_bits, check, load
from reference import conv, gelu, relu

PADS = [1, 1, 1, 1]


def convolve(x, w, pads=PADS, constant=True, **options):
    """The result, and the algorithm that gave it."""
    g = Graph()
    y = g.Conv(g.input(x), g.operand(w, constant), pads=pads)
    model = load(g.model(y), **options)
    (step,) = (s for s in model.plan(g.feeds)["steps"] if s["kernel"] == "conv")
    return model.run(g.feeds)[y], step["algorithm"]


def worst_channel(actual, expected):
    axes = (0, 2, 3)
    return np.sqrt(((actual - expected) ** 2).sum(axes) / (expected**2).sum(axes)).max()


@pytest.mark.parametrize("pads", [[0] * 4, PADS, [2, 0, 1, 2]])
@pytest.mark.parametrize(
    ("image", "outputs"), [((1, 40, 23, 18), 72), ((3, 35, 14, 13), 21), ((1, 96, 7, 8), 130)]
)
def test_ragged_tiles_and_channels(noise, image, outputs, pads):
    x, w = noise(*image), noise(outputs, image[1], 3, 3)
    y, algorithm = convolve(x, w, pads)
    assert algorithm.startswith("winograd") or min(y.shape[2:]) < 7
    assert worst_channel(y, conv(x, w, pads=pads)) < 5e-6
    assert_same_bits({"y": convolve(x, w, pads, threads=3)[0]}, {"y": y})


@pytest.mark.parametrize("weight", [1.0, np.inf, np.nan])
def test_filters_that_are_inputs_are_transformed_where_that_pays(noise, weight):
    x, w = noise(3, 40, 23, 18), noise(24, 40, 3, 3) / 19
    w[5, 7, 1, 1] = weight
    y, algorithm = convolve(x, w, constant=False)
    assert algorithm == "winograd F(4,3)"
    with np.errstate(invalid="ignore"):
        assert_close(y, conv(x, w, pads=PADS), LONG_SUM)
    assert convolve(x[:1, :, :8, :8], w, constant=False)[1] == "direct"


def test_it_can_be_turned_off(noise):
    assert convolve(noise(1, 32, 16, 16), noise(32, 32, 3, 3), disable=["winograd"])[1] == "direct"


@pytest.mark.parametrize(("op", "activation"), [("Relu", relu), ("Gelu", gelu)])
def test_bias_residual_and_activation(noise, op, activation):
    g = Graph()
    x, w, bias = noise(2, 40, 15, 14), noise(40, 40, 3, 3) / 16, noise(40)
    x[1, 3, 7, 7] = 1e4
    skip = g.Conv(g.input(x), np.eye(40)[:, :, None, None])
    y = g.node(op, g.Add(g.Conv(g.Neg(skip), w, bias, pads=PADS), skip))
    expected = activation(conv(-x, w, pads=PADS) + bias[:, None, None] + x)
    check(g, {y: expected}, LONG_SUM)


@pytest.mark.parametrize("spike", [3e2, 2e3, 1e4, 1e9, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("rescaled", [False, True])
def test_an_outlier_stays_in_its_receptive_field(noise, rng, spike, rescaled):
    x, w = noise(4, 48, 18, 17), noise(32, 48, 3, 3) / 21
    clean = conv(x, w, pads=PADS)
    outside = np.ones(clean.shape, bool)
    for image in range(4):
        row, column = rng.integers(17, size=2)
        x[image, 5, row, column] = spike
        outside[image, :, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
    if rescaled:
        x[:, 7], w[:, 7] = x[:, 7] * 1024, w[:, 7] / 1024
    y, algorithm = convolve(x, w)
    assert algorithm == "winograd F(4,3)"
    assert np.abs(y - clean)[outside].max() < 1e-4
    with np.errstate(invalid="ignore"):
        assert_close(y, conv(x, w, pads=PADS), (1e-4, 1e-3))


@pytest.mark.parametrize("scale", [1e-30, 1e30, 0.0])
def test_extreme_scales_and_dead_channels(noise, scale):
    x, w = noise(1, 32, 16, 16), noise(32, 32, 3, 3)
    x[:, 3], w[:, 9] = 0, 0
    y = convolve(x * scale, w)[0]
    assert_close(y, conv(x, w, pads=PADS) * scale, (0, 2e-4 * scale))


def test_groups_in_a_chain_round_alike_on_any_number_of_threads(noise):
    g = Graph()
    y = g.Conv(g.input(noise(1, 32, 112, 112)), noise(128, 32, 1, 1) / 6)
    y = g.Conv(y, noise(128, 64, 3, 3) / 24, group=2, pads=PADS)
    y = g.Conv(y, noise(32, 128, 1, 1) / 11)
    assert_same_bits(*(load(g.model(y), threads=n).run(g.feeds) for n in (1, 4)))

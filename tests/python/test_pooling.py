"""Pooling against float64, over window geometries and channel tails."""

import numpy as np
import pytest
import reference as ref
from helpers import EXACT, LONG_SUM, Graph, check, load

each_window = pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 64, 13, 14), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 19, 8, 9), {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ((1, 3, 7, 40), {"kernel_shape": [3, 5], "pads": [0, 2, 2, 1]}),
        ((1, 9, 8, 10), {"kernel_shape": [3, 3], "strides": [2, 3], "ceil_mode": 1}),
        (
            (1, 9, 6, 7),
            {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1},
        ),
        ((1, 17, 9, 9), {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 1, 1, 1]}),
        ((1, 5, 7, 8), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 5, 7, 8), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        (
            (1, 2, 8, 8),
            {"kernel_shape": [3, 3], "strides": [2, 2], "dilations": [2, 2], "ceil_mode": 1},
        ),
        ((1, 8, 4, 5), {"kernel_shape": [13, 13], "pads": [6, 6, 6, 6]}),
        ((2, 33, 7, 7), {"kernel_shape": [7, 7]}),
        ((1, 1, 9, 9), {"kernel_shape": [1, 1], "strides": [2, 4]}),
        ((2, 7, 50), {"kernel_shape": [4], "strides": [3], "pads": [2, 1]}),
        ((1, 10, 5, 6, 7), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2], "pads": [1] * 6}),
    ],
)


@each_window
def test_max_pool(noise, shape, window):
    g = Graph()
    x = noise(*shape) - 4  # All negative, so that padding taken as zero would win.
    check(g, {g.MaxPool(g.input(x), **window): ref.max_pool(x, **window).astype("f4")}, EXACT)


@each_window
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_average_pool(noise, shape, window, count_include_pad):
    g = Graph()
    x, window = noise(*shape), {**window, "count_include_pad": count_include_pad}
    check(g, {g.AveragePool(g.input(x), **window): ref.average_pool(x, **window)})


@pytest.mark.parametrize("channels", [1, 3, 8, 15, 16, 17, 67])
def test_channels_last_input(noise, channels):
    g = Graph()
    v = noise(2, channels, 6, 7)
    x = g.Transpose(g.input(np.moveaxis(v, 1, -1)), perm=[0, 3, 1, 2])
    window = {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 1, 1, 1]}
    expected = {
        g.MaxPool(x, **window): ref.max_pool(v, **window),
        g.AveragePool(x, **window): ref.average_pool(v, **window),
        g.GlobalAveragePool(x): v.mean((2, 3), keepdims=True),
    }
    check(g, expected)


@pytest.mark.parametrize(
    "shape", [(2, 5, 33), (1, 70, 7, 7), (2, 3, 1, 1), (1, 2, 90, 91), (2, 9, 3, 4, 5)], ids=str
)
def test_global_pools(noise, shape):
    g = Graph()
    v, axes = noise(*shape), tuple(range(2, len(shape)))
    x = g.input(v)
    expected = {
        g.GlobalAveragePool(x): v.mean(axes, keepdims=True),
        g.GlobalMaxPool(x): v.max(axes, keepdims=True),
    }
    check(g, expected)


@pytest.mark.parametrize("scale", [2.0, 1.5, 0.6])
def test_resize_follows_a_dynamic_shape(noise, scale):
    g = Graph()
    x = g.input(noise(1, 2, 5, 8), shape=["n", 2, "h", "w"])
    y = g.Resize(g.Relu(x), None, np.array([1, 1, scale, scale]), mode="linear")
    outputs = y, g.Shape(y)
    check(g, dict(zip(outputs, ref.evaluate(g.model(*outputs), g.feeds), strict=True)))


@pytest.mark.parametrize("size", [(4, 1), (1, 8), (1, 1), (9, 1)], ids=str)
def test_a_strip_joins_a_concatenation(noise, size):
    g = Graph()
    image, strip = (
        g.Conv(g.input(noise(2, 4, *hw)), noise(16, 4, 1, 1) / 2) for hw in ((4, 8), size)
    )
    resized = g.Resize(image, None, None, [2, 16, *size], mode="linear")
    y = g.Conv(g.Concat(strip, resized, axis=1), noise(3, 32, 1, 1) / 6)
    check(g, {y: ref.evaluate(g.model(y), g.feeds)[0]}, LONG_SUM)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("channels", [5, 19, 600])
@pytest.mark.parametrize("axis", [0, 1, 3])
def test_an_upsampled_image_joins_a_concatenation(noise, mode, channels, axis, pytestconfig):
    g = Graph()
    small, large = (
        g.Conv(g.input(noise(2, 4, 3 * n, 5 * n)), noise(channels, 4, 1, 1) / 2) for n in (1, 2)
    )
    grown, alone = (g.Resize(small, None, np.array([1.0, 1, n, n]), mode=mode) for n in (2, 3))
    joined = g.Conv(g.Concat(large, grown, axis=axis), noise(3, channels << (axis == 1), 1, 1) / 30)
    expected = ref.evaluate(g.model(joined, alone), g.feeds)
    check(g, dict(zip((joined, alone), expected, strict=True)), LONG_SUM)
    if axis == 1 and channels > 5 and pytestconfig.option.device == "cpu":
        steps = [step["kernel"] for step in load(g.model(joined)).plan(g.feeds)["steps"]]
        assert " resize conv" in " ".join(steps) and "copy" not in steps[:-1]

"""Conv against float64, over each kernel family, its channel and pixel tails, and epilogues."""

import itertools
import math

import numpy as np
import pytest
import reference as ref
from epilogues import each_epilogue
from helpers import LONG_SUM, Graph, check, load, rounded

SAME = {"pads": [1, 1, 1, 1]}

# name: (input shape, filters, kernel, attributes)
CONVS = {
    "1x1": ((2, 24, 7, 9), 40, (1, 1), {}),
    "1x1_one_pixel": ((1, 70, 1, 1), 19, (1, 1), {}),
    "1x1_strided": ((2, 32, 9, 8), 33, (1, 1), {"strides": [2, 2]}),
    "1x1_padded": ((1, 16, 4, 5), 16, (1, 1), {"pads": [1, 0, 2, 1]}),
    "1x1_deep": ((1, 2100, 3, 3), 19, (1, 1), {}),
    "3x3": ((2, 64, 14, 13), 72, (3, 3), SAME),
    "3x3_deep": ((1, 260, 7, 7), 35, (3, 3), SAME),
    "3x3_unpadded": ((1, 48, 11, 18), 48, (3, 3), {}),
    "3x3_uneven_pads": ((1, 32, 9, 10), 32, (3, 3), {"pads": [0, 2, 1, 0]}),
    "3x3_strided": ((2, 32, 15, 14), 48, (3, 3), {"strides": [2, 2], **SAME}),
    "3x3_dilated": ((1, 32, 12, 13), 32, (3, 3), {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
    "3x3_atrous": ((2, 130, 9, 21), 70, (3, 3), {"dilations": [6, 12], "pads": [6, 12, 6, 12]}),
    "3x3_atrous_deep": ((1, 800, 7, 8), 20, (3, 3), {"dilations": [12, 5], "pads": [12, 5, 12, 5]}),
    "pads_wider_than_kernel": ((1, 5, 3, 4), 7, (2, 2), {"pads": [3, 4, 4, 3]}),
    "stride_wider_than_kernel": ((1, 6, 13, 14), 9, (2, 2), {"strides": [3, 5]}),
    "stem": ((2, 3, 37, 40), 64, (7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    "grey_stem": ((1, 1, 28, 28), 8, (5, 5), {"pads": [2, 2, 2, 2]}),
    "patches": ((2, 3, 32, 48), 40, (16, 16), {"strides": [16, 16]}),
    "kernel_fills_image": ((3, 5, 6, 7), 18, (6, 7), {}),
    "big_kernel": ((1, 4, 20, 21), 6, (17, 19), {"pads": [8, 9, 8, 9]}),
    "1x7": ((1, 20, 5, 17), 20, (1, 7), {"pads": [0, 3, 0, 3]}),
    "grouped": ((2, 12, 8, 7), 15, (3, 3), {"group": 3, **SAME}),
    "grouped_wide": ((1, 64, 6, 7), 80, (3, 3), {"group": 2, **SAME}),
    "narrow_groups": ((2, 40, 6, 9), 40, (3, 3), {"group": 10, **SAME}),
    "grouped_1x1": ((1, 24, 5, 5), 36, (1, 1), {"group": 4}),
    "one_filter_a_group": ((1, 24, 5, 5), 8, (3, 3), {"group": 8}),
    "depthwise": ((2, 40, 13, 15), 40, (3, 3), {"group": 40, **SAME}),
    "depthwise_strided": ((1, 33, 14, 15), 33, (3, 3), {"group": 33, "strides": [2, 2], **SAME}),
    "depthwise_7x7": ((1, 24, 9, 10), 24, (7, 7), {"group": 24, "pads": [3, 3, 3, 3]}),
    "depthwise_big_kernel": ((1, 5, 9, 10), 5, (31, 31), {"group": 5, "pads": [15] * 4}),
    "depthwise_multiplier": ((1, 7, 6, 6), 21, (3, 3), {"group": 7, **SAME}),
    "multiplier_7x7": ((2, 9, 9, 20), 18, (7, 7), {"group": 9, "strides": [2, 2], "pads": [3] * 4}),
    "multiplier_1d": ((2, 5, 30), 40, (4,), {"group": 5}),
    "depthwise_11x1": ((1, 10, 14, 15), 10, (11, 1), {"group": 10, "pads": [5, 0, 5, 0]}),
    "grouped_5x3": ((1, 32, 9, 15), 32, (5, 3), {"group": 4, "pads": [2, 1, 2, 1]}),
    "grouped_winograd": ((2, 120, 17, 15), 150, (3, 3), {"group": 3, **SAME}),
    "1d": ((2, 20, 101), 24, (5,), {"pads": [4, 0]}),
    "1d_audio_stem": ((1, 1, 2000), 17, (400,), {"strides": [160]}),
    "1d_depthwise": ((2, 19, 50), 19, (4,), {"group": 19, "dilations": [2], "pads": [6, 0]}),
    "3d": ((2, 5, 5, 6, 7), 18, (3, 3, 3), {"pads": [1, 0, 1, 1, 1, 0], "strides": [1, 2, 1]}),
    "3d_depthwise": ((1, 9, 4, 5, 6), 9, (2, 3, 3), {"group": 9, "pads": [1] * 6}),
    "valid": ((1, 4, 8, 9), 5, (3, 2), {"auto_pad": "VALID", "strides": [2, 2]}),
    "same_upper": ((1, 4, 8, 9), 5, (3, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "same_lower": ((1, 4, 8, 9), 5, (3, 2), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
}


def add_conv(g, noise, shape, filters, kernel, attributes, bias=True, constant=True):
    """Adds a convolution of a new input; returns its name and its contents, which are about one."""
    taps = (shape[1] // attributes.get("group", 1), *kernel)
    x, w = noise(*shape), rounded(noise(filters, *taps) / math.sqrt(math.prod(taps)))
    inputs, expected = [g.input(x), g.operand(w, constant)], ref.conv(x, w, **attributes)
    if bias:
        b = noise(filters)
        inputs.append(g.operand(b, constant))
        expected += ref.per_channel(b, x.ndim)
    return g.Conv(*inputs, **attributes), expected


def check_conv(noise, *description, **options):
    g = Graph()
    y, expected = add_conv(g, noise, *description, **options)
    check(g, {y: expected}, LONG_SUM)


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "input"])
@pytest.mark.parametrize("name", CONVS)
def test_family(noise, name, constant):
    for bias in (False, True):
        check_conv(noise, *CONVS[name], bias=bias, constant=constant)


@pytest.mark.parametrize("name", ["1x1_deep", "grouped_1x1", "3x3_strided", "3x3_dilated", "1x7"])
def test_channels_last_filters_that_are_inputs_are_read_in_place(noise, name):
    shape, filters, kernel, attributes = CONVS[name]
    taps = (*kernel, shape[1] // attributes.get("group", 1))
    x, w = noise(*shape), rounded(noise(filters, *taps) / math.sqrt(math.prod(taps)))
    g = Graph()
    y = g.Conv(g.input(x), g.Transpose(g.input(w), perm=[0, 3, 1, 2]), **attributes)
    check(g, {y: ref.conv(x, w.transpose(0, 3, 1, 2), **attributes)}, LONG_SUM)
    assert not any("packed" in note for note in load(g.model(y)).plan(g.feeds)["notes"])


@pytest.mark.parametrize("channels", [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65])
def test_channel_tails(noise, channels):
    shape = (1, channels, 5, 7)
    check_conv(noise, shape, 66 - channels, (1, 1), {})
    check_conv(noise, shape, 66 - channels, (3, 3), SAME)
    check_conv(noise, shape, channels, (3, 3), {"group": channels, **SAME})


@pytest.mark.parametrize("seed", range(60))
def test_random_geometry(rng, noise, seed):
    rank = 1 + seed % 3
    kernel, strides, dilations = rng.integers(1, [[5], [4], [3]], (3, rank))
    pads = rng.integers(0, 3, (2, rank))
    sizes = np.maximum((kernel - 1) * dilations + 1 - pads.sum(0), 1) + rng.integers(0, 7, rank)
    group, channels, filters = rng.choice([1, 1, 2, 3, 9], 3).tolist()
    attributes = {
        "group": group,
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "pads": pads.ravel().tolist(),
    }
    check_conv(noise, (2, group * channels, *sizes), group * filters, kernel, attributes)


def check_windows(rng, noise, side, step, seed, groups, inputs, outputs):
    pads = rng.integers(0, side // 2 + 1 if seed % 2 else side + 2, 4)
    shape = (2, groups * inputs, *side + rng.integers(0, [12, 40]))
    attributes = {"group": groups, "strides": [1 + seed // 3, step], "pads": pads.tolist()}
    check_conv(noise, shape, groups * outputs, (side, side), attributes, constant=seed != 2)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("side", "step"), list(itertools.product([1, 3, 5, 7], [1, 2])))
def test_depthwise_windows(rng, noise, side, step, seed):
    check_windows(rng, noise, side, step, seed, int(rng.choice([2, 16, 24, 50])), 1, 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(2, 2), (4, 4), (8, 8), (16, 16), (32, 32), (1, 16), (5, 8), (7, 32)]
)
def test_narrow_groups(rng, noise, inputs, outputs, step, seed):
    check_windows(rng, noise, 3, step, seed, int(rng.choice([2, 3, 8, 11])), inputs, outputs)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("side", "step"), [(3, 1), (3, 2), (7, 2)])
def test_stems(rng, noise, side, step, seed):
    check_windows(rng, noise, side, step, seed, 1, 1 + seed % 4, int(rng.choice([16, 32, 48, 96])))


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_a_few_channels_to_as_many(noise, channels):
    check_conv(noise, (2, channels, 9, 20), channels, (3, 3), SAME)


@pytest.mark.cpu_only
def test_an_infinite_weight_that_meets_only_padding_gives_nan(noise):
    x, w = noise(1, 20, 5, 6), noise(18, 20, 3, 3) / 4
    w[3, 7, 0, 0] = np.inf
    g = Graph()
    attributes = {"dilations": [8, 8], "pads": [8] * 4}
    with np.errstate(invalid="ignore"):
        expected = ref.conv(x, w, **attributes)
    assert np.isnan(expected[0, 3]).all()
    check(g, {g.Conv(g.input(x), w, **attributes): expected}, LONG_SUM)


@pytest.mark.parametrize("width", [2, 4, 8, 16])
def test_a_nan_stays_in_its_group(noise, width):
    x, w = noise(1, 48, 6, 9), noise(48, width, 3, 3) / 8
    x[0, 17, 2, 3] = np.nan
    g = Graph()
    attributes = {"group": 48 // width, **SAME}
    check(g, {g.Conv(g.input(x), w, **attributes): ref.conv(x, w, **attributes)}, LONG_SUM)


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("filters", [16, 24, 80, 96, 150])
def test_long_lines_of_shallow_tiles(noise, channels, filters):
    for kernel, attributes in ((1, 1), {}), ((2, 3), {}), ((3, 3), {"strides": [1, 2], **SAME}):
        g = Graph()
        y, v = add_conv(g, noise, (2, channels, 4, 171), filters, kernel, attributes)
        skip = noise(*v.shape)
        v = v + skip
        check(g, {g.HardSwish(g.Add(y, g.input(skip))): v * np.clip(v / 6 + 0.5, 0, 1)}, LONG_SUM)


@each_epilogue
@pytest.mark.parametrize(
    "name",
    [
        "1x1",
        "1x1_one_pixel",
        "3x3_deep",
        "stem",
        "grouped",
        "narrow_groups",
        "grouped_winograd",
        "depthwise",
        "depthwise_multiplier",
        "1d",
    ],
)
def test_epilogue(noise, name, epilogue):
    g = Graph()
    y, v = add_conv(g, noise, *CONVS[name])
    y, expected = epilogue(g, y, v, ref.per_channel(noise(v.shape[1]), v.ndim), noise)
    check(g, {y: expected}, LONG_SUM)


def test_a_vector_added_to_an_image_runs_along_its_width_not_its_channels(noise):
    g = Graph()
    y, v = add_conv(g, noise, (1, 16, 16, 16), 16, (1, 1), {})
    b = noise(16)
    check(g, {g.Add(y, b): v + b}, LONG_SUM)


def test_result_is_read_in_logical_order_by_every_consumer(noise):
    g = Graph()
    y, v = add_conv(g, noise, (2, 8, 5, 6), 20, (3, 3), SAME)
    w = noise(6, 9) / 4
    expected = {
        g.Flatten(y): v.reshape(2, -1),
        g.Transpose(g.Reshape(y, [2, 20, 30]), perm=[0, 2, 1]): v.reshape(2, 20, 30).swapaxes(1, 2),
        g.Concat(y, y, axis=1): np.concatenate([v, v], 1),
        g.Gather(y, [19, 2], axis=1): v[:, [19, 2]],
        g.Softmax(y, axis=1): ref.softmax(v, 1),
        g.LayerNormalization(y, np.ones(6)): ref.normalize(v),
        g.ReduceMean(y, [2]): v.mean(2, keepdims=True),
        g.MatMul(y, w): v @ w,
    }
    check(g, expected, LONG_SUM)


def test_a_transposed_depthwise_filter_of_several_panels_needs_no_product(noise):
    g = Graph()
    x, w = noise(2, 19, 3, 4), noise(19, 1, 5, 7)
    expected = np.zeros((2, 19, 9, 13))
    for i, j in np.ndindex(5, 7):
        expected[..., i : i + 5 : 2, j : j + 7 : 2] += x * w[:, 0, i, j, None, None]
    y = g.ConvTranspose(g.input(x), w, group=19, strides=[2, 2])
    check(g, {y: expected}, LONG_SUM)
    assert "conv" not in [step["kernel"] for step in load(g.model(y)).plan(g.feeds)["steps"]]

"""Products, convolution and attention in each layout and precision, against float64."""

import numpy as np
import pytest
import reference
import tilecast as tc
from gpu import EMULATED, assert_near, down, kernels_of, up
from helpers import Graph, load, sample

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2, "int32": 0}


def stored(x, dtype):
    """On the GPU, and the same values in float64."""
    tensor = up(x).to(dtype)
    return tensor, down(tensor).astype(float)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 24), (24, 16)),
        ((2, 3, 5, 7), (7, 9)),
        ((2, 1, 5, 8), (3, 8, 4)),
        ((7,), (2, 7, 3)),
        ((4, 7), (7,)),
        ((3, 0), (0, 2)),
    ],
)
def test_products(dtype, left, right, noise):
    (a, x), (b, y) = stored(3 * noise(*left), dtype), stored(3 * noise(*right), dtype)
    assert_near(a @ b, x @ y, (TOLERANCES[dtype], 30 * TOLERANCES[dtype]))


def test_transposed_and_sliced_factors_are_not_copied(rng):
    x, y = sample(rng, "float32", 2, 3, 20, 24)
    a, b = up(x).mT[:, :, 2:12], up(y)[:, :7, :10].mT
    kernels, product = kernels_of(lambda: a @ b)
    assert kernels == [("matmul", "cuBLASLt")]
    assert_near(product, x.swapaxes(1, 2)[:, :, 2:12] @ y[:, :7, :10].swapaxes(1, 2).astype(float))


def test_the_library_adds_bias_and_residual(noise):
    g = Graph()
    x, w, bias, residual = noise(2, 9, 40), noise(40, 24), noise(24), noise(2, 9, 24)
    y = g.Add(g.Add(g.MatMul(g.input(x), w), bias), g.input(residual))
    model = load(g.model(y), device="cuda")
    assert [step["algorithm"] for step in model.plan(g.feeds)["steps"]] == ["cuBLASLt"]
    assert relative_error(model.run(g.feeds)[y], x @ w + bias + residual) < 1e-6


CONVOLUTIONS = {
    "general": ((2, 24, 9, 11), (20, 24, 3, 3), {"pads": [1, 1, 1, 1]}, "cuDNN"),
    "picture": ((1, 3, 20, 20), (16, 3, 7, 7), {"pads": [3, 2, 1, 0], "strides": [2, 2]}, "cuDNN"),
    "grouped": ((1, 16, 30), (12, 8, 5), {"group": 2, "dilations": [2]}, "cuDNN"),
    "volume": ((1, 8, 5, 6, 7), (8, 8, 3, 3, 3), {}, "cuDNN"),
    "deep": ((1, 64, 5, 4), (24, 64, 3, 3), {"pads": [1, 0, 1, 2]}, "cuBLASLt"),
    "pointwise": ((2, 32, 5, 5), (40, 32, 1, 1), {"strides": [2, 2]}, "cuBLASLt"),
    "patches": ((2, 3, 16, 24), (32, 3, 8, 8), {"strides": [8, 8]}, "cuBLASLt"),
    "depthwise": ((2, 20, 9, 9), (20, 1, 3, 3), {"group": 20, "pads": [1, 1, 1, 1]}, "generated"),
}


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions_keep_their_precision_and_nan(case, precision, constant, noise):
    image, filters, attributes, algorithm = CONVOLUTIONS[case]
    x, w, bias = noise(*image), noise(*filters), noise(filters[0])
    x.flat[0] = np.nan
    g = Graph()
    y = g.Relu(g.Conv(g.input(x), g.operand(w, constant), bias, **attributes))
    model = load(g.model(y), device="cuda", precision=precision)
    rounds = precision == "fast" and algorithm != "generated"
    assert algorithm + " tf32" * rounds in [s["algorithm"] for s in model.plan(g.feeds)["steps"]]
    expected = np.maximum(
        reference.conv(x, w, **attributes) + bias.reshape(-1, *[1] * (x.ndim - 2)), 0
    )
    actual, good = model.run(g.feeds)[y], ~np.isnan(expected)
    np.testing.assert_array_equal(~np.isnan(actual), good)
    assert relative_error(actual[good], expected[good]) < (2e-3 if rounds else 2e-6)


def attention(q, k, v, mask=0.0):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize(("precision", "bound"), [("exact", 2e-6), ("fast", 2e-3)])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"),
    [(70, 133, 64, 64), (17, 17, 32, 32), (1, 40, 10, 7), (20, 70, 200, 80)],
)
def test_attention(precision, bound, queries, keys, depth, width, noise):
    q, k, v = noise(1, 2, queries, depth), noise(1, 2, keys, depth), noise(1, 2, keys, width)
    mask = np.where(noise(queries, keys) > 1, -np.inf, 0)
    g = Graph()
    y = g.Attention(g.input(q), g.input(k), g.input(v), g.input(mask))
    model = load(g.model(y), device="cuda", precision=precision)
    assert relative_error(model.run(g.feeds)[y], attention(q, k, v, mask)) < bound


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("start", [0, 1])
def test_attention_of_16_bit_floats_goes_to_cudnn(dtype, start, noise):
    flat, values = stored(noise(3 * 2 * 3 * 50 * 64 + 1), dtype)
    end = flat.numel() - 1 + start
    q, k, v = flat[start:end].view(3, 2, 3, 50, 64)
    kernels, y = kernels_of(lambda: tc.nn.scaled_dot_product_attention(q, k, v))
    assert kernels == [("attention", "generated" if EMULATED else "cuDNN")]
    expected = attention(*values[start:end].reshape(3, 2, 3, 50, 64))
    assert relative_error(down(y), expected) < TOLERANCES[dtype] / 4


def test_layers_of_eager_tensors(noise):
    x, w = np.float32(noise(2, 8, 9, 9)), np.float32(noise(6, 8, 3, 3))
    for function in (
        lambda x, w: tc.nn.max_pool2d(tc.nn.conv2d(x, w, padding=1), 3, 2),
        lambda x, w: tc.nn.prepare_conv(w)(x),
        lambda x, w: tc.nn.conv2d(x.view(-1)[1:649].view(1, 9, 9, 8).permute(0, 3, 1, 2), w),
        lambda x, w: tc.nn.conv_transpose2d(x[:, :6], w, stride=2),
        lambda x, w: tc.nn.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x, w: tc.nn.group_norm(tc.pad(x, (1, 2), "reflect"), 2),
        lambda x, w: tc.cat([tc.nn.adaptive_avg_pool2d(x, 3), w]),
    ):
        assert_near(
            function(up(x), up(w)), function(tc.asarray(x), tc.asarray(w)).numpy(), (1e-4, 1e-4)
        )

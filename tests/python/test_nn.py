"""tc.nn against formulas in float64, and against PyTorch where that is installed."""

import numpy as np
import pytest
import reference
import tilecast as tc
from helpers import CLOSE, LONG_SUM, ROUNDING, assert_close, raises
from tilecast import nn

FLOATS = ["float16", "float32", "float64"]
ACTIVATIONS = {
    "relu": reference.relu,
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "selu": lambda x: 1.0507009873554805 * np.where(x < 0, 1.6732632423543772 * np.expm1(x), x),
    "gelu": reference.gelu,
    "silu": lambda x: x * reference.sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "sigmoid": reference.sigmoid,
    "logsigmoid": lambda x: -np.logaddexp(-x, 0),
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "hardsigmoid": lambda x: reference.hard_sigmoid(x, 1 / 6, 0.5),
    "hardswish": lambda x: x * reference.hard_sigmoid(x, 1 / 6, 0.5),
}


def f32(*arrays):
    return [x.astype(np.float32) for x in arrays]


def values(noise, dtype, *shape):
    """Noise in `dtype`, and the same values in float64."""
    x = noise(*shape).astype(dtype)
    return x, x.astype(np.float64)


def expect(actual, expected, dtype="float32", tol=None):
    assert np.asarray(actual).dtype == dtype
    assert_close(np.asarray(actual), expected, tol or ROUNDING[dtype])


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def every_other(x):
    return np.repeat(x, 2, -1)[..., ::2]


LAYOUTS = [np.asarray, channels_last, every_other]


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(noise, name, dtype):
    x, exact = values(noise, dtype, 5, 33)
    expect(getattr(nn, name)(4 * x.T), ACTIVATIONS[name](4 * exact.T), dtype)
    fused = nn.linear(4 * x, np.eye(33, dtype=dtype), activation=name)
    expect(fused, ACTIVATIONS[name](4 * exact), dtype)


def test_activations_with_parameters(noise):
    x, exact = values(noise, "float32", 2, 3, 9)
    slopes = np.float32([0.5, -1, 2])
    expect(nn.gelu(x, approximate="tanh"), reference.tanh_gelu(exact))
    expect(nn.elu(x, 2.0), np.where(x < 0, 2 * np.expm1(exact), x))
    expect(nn.hardtanh(x, -0.5, 0.25), np.clip(x, -0.5, 0.25))
    expect(nn.softplus(x, 2, 1), np.where(2 * x > 1, x, np.logaddexp(2 * exact, 0) / 2))
    expect(nn.prelu(x, slopes), np.where(x < 0, exact * slopes[:, None], x))
    nn.leaky_relu(x, 0.5, inplace=True)
    expect(x, np.where(exact < 0, exact / 2, exact))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("batch", [(), (2, 7), (0,)])
def test_linear(noise, dtype, batch):
    (x, xe), (w, we), (b, be) = (values(noise, dtype, *s) for s in [(*batch, 19), (35, 19), (35,)])
    expected = reference.relu(xe @ we.T + be)
    expect(nn.linear(x, w, b, activation="relu"), expected, dtype)
    layer = nn.prepare_linear(w, b, activation="relu")
    w[:], b[:] = 0, 0
    expect(layer(x), expected, dtype)


def conv_transpose(x, w, groups, stride, padding, output_padding, dilation):
    """As a convolution of the image with zeros between its pixels."""
    rank = x.ndim - 2
    spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * stride + 1)))
    spread[(..., *[slice(None, None, stride)] * rank)] = x
    flipped = np.flip(w, tuple(range(2, 2 + rank)))
    filters = np.concatenate([part.swapaxes(0, 1) for part in np.split(flipped, groups)])
    reach = (np.array(w.shape[2:]) - 1) * dilation
    pads = [*reach, *(reach + output_padding)]
    full = reference.conv(spread, filters, groups, pads=pads, dilations=[dilation] * rank)
    return full[(..., *[slice(padding, -padding or None)] * rank)]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(1, 6, 20), (2, 3, 5), (4, 1, 1), (1, 5, 1)]
)
@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), (2, 1, 1), (3, 1, 2)])
def test_convolutions(noise, rank, groups, inputs, outputs, stride, padding, dilation):
    kernel = (3, 2, 1)[:rank]
    x, b = noise(2, groups * inputs, *(6, 5, 4)[:rank]), noise(groups * outputs)
    bias = reference.per_channel(b, rank + 2)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}

    w = noise(groups * outputs, inputs, *kernel)
    geometry = {"strides": [stride] * rank, "dilations": [dilation] * rank}
    plain = reference.conv(x, w, groups, pads=[padding] * 2 * rank, **geometry)
    t = noise(groups * inputs, outputs, *kernel)
    extra = options | {"output_padding": stride - 1}
    for name, weight, settings, expected in [
        ("conv", w, options, plain),
        ("conv_transpose", t, extra, conv_transpose(x, t, **extra)),
    ]:
        function = getattr(nn, f"{name}{rank}d")
        expect(function(*f32(x, weight), **settings), expected, tol=LONG_SUM)
        layer = getattr(nn, f"prepare_{name}")(*f32(weight, b), **settings, activation="relu")
        expect(layer(*f32(x[1])), reference.relu(expected + bias)[1], tol=LONG_SUM)


def test_same_padding(noise):
    x, w = noise(1, 2, 6, 7), noise(3, 2, 4, 3)
    expect(nn.conv2d(*f32(x, w), padding="same"), reference.conv(x, w, auto_pad="SAME_UPPER"))


@pytest.mark.parametrize("arrange", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(2, 3, 70), (2, 19, 9, 37), (1, 2, 5, 6, 7)])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 2, 1), (2, 1, 0), (3, 5, 1)])
def test_pooling(noise, arrange, dtype, shape, kernel, stride, padding):
    x, exact = values(noise, dtype, *shape)
    rank = x.ndim - 2
    geometry = {"strides": [stride] * rank, "pads": [padding] * 2 * rank, "ceil_mode": 1}
    largest = getattr(nn, f"max_pool{rank}d")(arrange(x), kernel, stride, padding, ceil_mode=True)
    expect(largest, reference.max_pool(exact, [kernel] * rank, **geometry), dtype, (0, 0))
    for counts in (False, True):
        mean = getattr(nn, f"avg_pool{rank}d")(arrange(x), kernel, stride, padding, True, counts)
        expect(mean, reference.average_pool(exact, [kernel] * rank, counts, **geometry), dtype)


def test_max_pooling_keeps_nan_and_takes_integers():
    x = np.arange(80, dtype=np.float32).reshape(1, 2, 40)
    x[0, 0, 4] = np.nan
    expect(nn.max_pool2d(x, 2), x.reshape(1, 1, 2, 20, 2).max((2, 4)))
    assert np.asarray(nn.max_pool1d(np.uint8([[1, 255, 7, 3]]), 2)).tolist() == [[255, 7]]


@pytest.mark.parametrize("arrange", LAYOUTS)
@pytest.mark.parametrize("sizes", [(1, 1), (3, 7), (None, 50), (11, 1)])
def test_adaptive_pooling(noise, arrange, sizes):
    x, exact = values(noise, "float32", 2, 17, 8, 45)
    for pool, fold in [(nn.adaptive_avg_pool2d, np.mean), (nn.adaptive_max_pool2d, np.max)]:
        y = exact
        for axis, size in zip((2, 3), sizes, strict=True):
            n, size = y.shape[axis], size or y.shape[axis]
            parts = [range(i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
            y = np.stack([fold(y.take(part, axis), axis) for part in parts], axis)
        expect(pool(arrange(x), sizes), y)


@pytest.mark.parametrize("arrange", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize("sizes", [(13, 90), (4, 7), (1, 40)])
def test_interpolation(noise, arrange, channels, sizes):
    x, exact = values(noise, "float32", 2, channels, 9, 40)
    for corners in (False, True):
        y = exact
        for axis, size in zip((2, 3), sizes, strict=True):
            n = y.shape[axis]
            at = (
                np.linspace(0, n - 1, size) if corners else (np.arange(size) + 0.5) * n / size - 0.5
            )
            weights = np.array([np.interp(at, np.arange(n), unit) for unit in np.eye(n)])
            y = np.moveaxis(np.tensordot(y, weights, (axis, 0)), -1, axis)
        expect(nn.interpolate(arrange(x), sizes, mode="bilinear", align_corners=corners), y)
    rows, columns = (np.arange(size) * n // size for size, n in zip(sizes, (9, 40), strict=True))
    for image in (x, (x * 1e9).astype(np.int64)):
        nearest = nn.interpolate(arrange(image), sizes)
        np.testing.assert_array_equal(nearest, image[:, :, rows][..., columns])


@pytest.mark.parametrize("arrange", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_norms(noise, arrange, dtype):
    x, exact = values(noise, dtype, 3, 6, 5, 6)
    (w, we), (b, be) = values(noise, dtype, 6), values(noise, dtype, 6)
    x, scale, shift = arrange(x), reference.per_channel(we, 4), reference.per_channel(be, 4)
    grouped = reference.normalize(exact.reshape(3, 2, -1)).reshape(x.shape)
    given = (exact - shift) / np.sqrt(abs(scale) + 0.5)
    for actual, expected in [
        (nn.layer_norm(x, 6, w, b), reference.normalize(exact) * we + be),
        (nn.layer_norm(x, [6], bias=b), reference.normalize(exact) + be),
        (nn.layer_norm(x, (5, 6), eps=0.1), reference.normalize(exact, (2, 3), 0.1)),
        (nn.rms_norm(x, [6], w, 0.1), exact / np.sqrt(np.mean(exact**2, -1)[..., None] + 0.1) * we),
        (nn.group_norm(x, 2, w, b), grouped * scale + shift),
        (nn.instance_norm(x, weight=w), reference.normalize(exact, (2, 3)) * scale),
        (nn.batch_norm(x, b, abs(w), w, b, eps=0.5), given * scale + shift),
        (nn.batch_norm(x, None, None, training=True), reference.normalize(exact, (0, 2, 3))),
        (nn.softmax(x, axis=1), reference.softmax(exact, 1)),
        (nn.log_softmax(x, -1), np.log(reference.softmax(exact))),
    ]:
        expect(actual, expected, dtype)


def test_attention(noise, rng):
    q, k, v, bias = noise(2, 4, 9, 8), noise(2, 2, 21, 8), noise(2, 2, 21, 5), noise(9, 21)
    kept = rng.random((2, 1, 9, 21)) < 0.7
    kept[0, 0, 3] = False
    scores = q @ np.repeat(k, 2, 1).swapaxes(-1, -2)
    for options, logits in [
        ({"scale": 0.2}, 0.2 * scores),
        ({"attn_mask": bias.astype(np.float32)}, scores / 8**0.5 + bias),
        ({"attn_mask": kept}, np.where(kept, scores / 8**0.5, -np.inf)),
        ({"is_causal": True}, np.where(np.tri(9, 21), scores / 8**0.5, -np.inf)),
    ]:
        y = nn.scaled_dot_product_attention(*f32(q, k, v), **options, enable_gqa=True)
        expect(y, np.nan_to_num(reference.softmax(logits)) @ np.repeat(v, 2, 1))


def test_results_do_not_depend_on_the_thread_count(noise, rng):
    x, w = f32(noise(2, 24, 60, 70), noise(24, 9, 3, 3))
    index, matrix = rng.integers(0, 60, x.shape), noise(300, 300)
    before, results = tc.get_num_threads(), []
    for threads in (1, 3):
        tc.set_num_threads(threads)
        outputs = [
            nn.conv_transpose2d(x, w, stride=2),
            nn.avg_pool2d(x, 3, 2),
            nn.interpolate(x, scale_factor=1.7, mode="bicubic"),
            nn.linear(matrix, matrix),
            tc.scatter_add(x, 2, index, x),
        ]
        results.append([np.asarray(y).tobytes() for y in outputs])
    tc.set_num_threads(before)
    assert results[0] == results[1]


def test_refusals():
    x, w = np.ones((1, 2, 5, 5), np.float32), np.ones((3, 2, 3, 3), np.float32)
    c = np.ones(2, np.float32)
    for error, fact, call in [
        (NotImplementedError, "float64", lambda: nn.conv2d(x.astype("f8"), w.astype("f8"))),
        (ValueError, "float16", lambda: nn.conv2d(x, w.astype("f2"))),
        (ValueError, "3 channels", lambda: nn.conv2d(x, w, c)),
        (ValueError, "3 input channels", lambda: nn.conv_transpose2d(x, w)),
        (ValueError, "swish", lambda: nn.conv2d(x, w, activation="swish")),
        (ValueError, "half", lambda: nn.max_pool2d(x, 2, padding=2)),
        (ValueError, "normalized_shape", lambda: nn.layer_norm(x, [4])),
        (ValueError, "3 groups", lambda: nn.group_norm(x, 3)),
        (NotImplementedError, "running_mean", lambda: nn.batch_norm(x, c, c, training=True)),
        (ValueError, "either", lambda: nn.interpolate(x)),
        (ValueError, "5 axes", lambda: nn.interpolate(x, 3, mode="trilinear")),
        (
            NotImplementedError,
            "dropout",
            lambda: nn.scaled_dot_product_attention(x, x, x, None, 0.1),
        ),
        (NotImplementedError, "int32", lambda: nn.softmax(x.astype("i4"), 0)),
    ]:
        with raises(error, fact):
            call()


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", "bilinear", "bicubic"])
@pytest.mark.parametrize("target", [{"size": (7, 31)}, {"scale_factor": (1.7, 0.4)}])
def test_interpolation_means_what_it_does_in_pytorch(noise, mode, target):
    torch = pytest.importorskip("torch")
    x = noise(2, 3, 11, 23)
    variants = [{}, {"align_corners": True}, {"antialias": True}] if mode[0] == "b" else [{}]
    for options in variants:
        expected = torch.nn.functional.interpolate(torch.asarray(x), mode=mode, **target, **options)
        expect(
            nn.interpolate(x, mode=mode, **target, **options), expected.numpy(), "float64", CLOSE
        )

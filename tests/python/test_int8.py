"""Integer operators and models in QDQ, QLinear and dynamic form, against NumPy's integers."""

import numpy as np
import pytest
import reference as ref
from helpers import EXACT, LONG_SUM, Graph, assert_same_bits, check, load, raises, sample
from quantized import BYTES, Quantized, dequantize, quantize, quantize_dynamically

# The image, the filters and the attributes.
CONVOLUTIONS = {
    "pointwise": ((2, 32, 5, 7), (70, 32, 1, 1), {}),
    "padded": ((1, 16, 9, 8), (24, 16, 3, 3), {"pads": [1, 2, 1, 0]}),
    "strided": ((2, 8, 9, 9), (16, 8, 1, 1), {"strides": [2, 2]}),
    "picture": ((2, 3, 17, 15), (20, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    "dilated picture": ((1, 4, 9, 9), (5, 4, 3, 2), {"pads": [1] * 4, "dilations": [2, 3]}),
    "odd channels": ((1, 7, 6, 6), (3, 7, 2, 2), {"auto_pad": "SAME_LOWER"}),
    "groups": ((2, 16, 5, 5), (6, 8, 3, 3), {"group": 2, "pads": [1] * 4}),
    "odd groups": ((1, 9, 5, 5), (6, 3, 3, 3), {"group": 3, "pads": [1] * 4}),
    "multiplier": ((1, 4, 5, 5), (8, 1, 3, 3), {"group": 4}),
    "depthwise": ((2, 40, 7, 7), (40, 1, 3, 3), {"group": 40, "pads": [1] * 4}),
    "odd depthwise": ((1, 19, 11, 11), (19, 1, 9, 9), {"group": 19, "pads": [4] * 4}),
    "two passes": ((1, 400, 4, 4), (17, 400, 3, 3), {"pads": [1] * 4}),
    "one axis": ((2, 12, 30), (9, 12, 5), {"pads": [2, 2]}),
    "three axes": ((1, 2, 4, 5, 6), (3, 2, 2, 3, 3), {"pads": [1] * 6}),
}


@pytest.fixture
def g(rng):
    return Quantized(rng)


def wide(x):
    return x.astype(np.float64)


@pytest.mark.parametrize("dtype", [*BYTES, "uint16", "int16"])
@pytest.mark.parametrize("shape", [(3, 5), (2, 7, 1001)])
def test_quantizing_rounds_halves_to_even_and_saturates(g, rng, dtype, shape):
    x = rng.integers(-1200, 1200, shape) / 8
    x.flat[:4] = np.inf, -np.inf, 1e30, -1e30
    one, many = g.grid(dtype, -2), g.grid(dtype, -2, shape[1])
    spread = [p.reshape(-1, *[1] * (len(shape) - 2)) for p in many]
    name = g.input(x)
    by_axis = g.typed(g.QuantizeLinear(name, *many), dtype)
    expected = {
        g.typed(g.QuantizeLinear(name, *one), dtype): quantize(x, *one),
        by_axis: quantize(x, *spread),
        g.DequantizeLinear(by_axis, *many): dequantize(quantize(x, *spread), *spread),
    }
    check(g, expected, EXACT)


@pytest.mark.parametrize("size", [12, 11])
def test_blocks_have_a_grid_each(g, noise, size):
    x, grid = noise(2, size, 3), g.grid("int8", -5, 2, 3, 3)
    spread = [p.repeat(4, 1)[:, :size] for p in grid]
    q = g.QuantizeLinear(g.input(x), *grid, block_size=4)
    y = g.DequantizeLinear(q, *grid, block_size=4)
    check(g, {y: dequantize(quantize(x, *spread), *spread)}, EXACT)


@pytest.mark.parametrize("shape", [(), (0, 3), (37,), (300, 401)])
@pytest.mark.parametrize("form", [np.positive, np.abs, np.zeros_like, lambda x: -np.abs(x)])
def test_dynamic_quantizing(g, noise, shape, form):
    x = form(noise(*shape))
    names = g.DynamicQuantizeLinear(g.Transpose(g.input(x)), outputs=3)
    names = map(g.typed, names, ["uint8", "float32", "uint8"])
    check(g, dict(zip(names, quantize_dynamically(x.T), strict=True)), EXACT)


def test_a_nan_spoils_a_dynamically_quantized_product(g, noise):
    x = noise(200, 300)
    x[177, 5] = np.nan
    y = g.ms("DynamicQuantizeMatMul", g.input(x), *g.real_weights("int8", -7, (300, 4))[0])
    check(g, {y: np.full((200, 4), np.nan)})


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((1, 64), (64, 100)),
        ((2, 7, 30), (30, 17)),
        ((50, 3301), (3301, 70)),
        ((2, 1, 5, 8), (3, 8, 33)),
        ((9,), (2, 9, 4)),
        ((3, 9), (9,)),
        ((9,), (9,)),
        ((3, 0), (0, 5)),
        ((0, 4), (4, 5)),
    ],
)
def test_integer_products_are_exact(g, rng, a_shape, b_shape, left, right, constant):
    a, b = sample(rng, left, *a_shape), sample(rng, right, *b_shape)
    a_zero, b_zero = sample(rng, left), sample(rng, right, *b_shape[1:][-1:])
    x, w = g.input(a), g.operand(b, constant)
    shifted = g.MatMulInteger(x, w, g.operand(a_zero, constant), g.operand(b_zero, constant))
    expected = {
        g.typed(g.MatMulInteger(x, w), "int32"): wide(a) @ wide(b),
        g.typed(shifted, "int32"): (wide(a) - a_zero) @ (wide(b) - b_zero),
    }
    check(g, expected)


def test_each_row_may_have_a_zero_point_and_any_strides(g, rng):
    a, b, zero = sample(rng, "uint8", 8, 13), sample(rng, "int8", 8, 8), sample(rng, "uint8", 8)
    x = g.input(a)
    shifted, across = g.Slice(x, [1], [9], [1]), g.Transpose(g.Slice(x, [0], [8], [1]))
    expected = {
        g.typed(g.MatMulInteger(shifted, b, zero), "int32"): (wide(a[:, 1:9]) - zero[:, None]) @ b,
        g.typed(g.MatMulInteger(across, b), "int32"): wide(a[:, :8].T) @ b,
    }
    check(g, expected)


@pytest.mark.parametrize("rows", [5, 25])
@pytest.mark.parametrize("weight", [127, -128])
def test_extreme_bytes_never_saturate(g, weight, rows):
    """Two such products exceed int16, where AVX2's own instruction for bytes adds them."""
    a, b = np.full((rows, 4096), 255, np.uint8), np.full((4096, 80), weight, np.int8)
    image, filters = np.full((1, 64, 5, 5), 255, np.uint8), np.full((64, 64, 3, 3), weight, np.int8)
    x = g.input(image)
    expected = {
        g.MatMulInteger(g.input(a), b): np.full((rows, 80), 255 * weight * 4096),
        g.ConvInteger(x, filters): np.full((1, 64, 3, 3), 255 * weight * 576),
        g.ConvInteger(x, filters[:, :1], group=64): np.full((1, 64, 3, 3), 255 * weight * 9),
    }
    check(g, {g.typed(name, "int32"): value for name, value in expected.items()})


@pytest.mark.parametrize("rows", [7, 13, 31, 200])
@pytest.mark.parametrize("depth", [0, 4, 60, 3300])
def test_weights_whose_products_just_fit_int16_or_just_do_not(g, rng, rows, depth):
    """With AVX2, a panel takes the way that its worst column needs, so here one column decides."""
    a = rng.choice(np.uint8([0, 254, 255]), (rows, depth), p=[0.05, 0.05, 0.9])
    sizes = np.int8([0] * 6 + [1, 32, 33, 64, 65, 127])
    b = rng.choice(np.concatenate([sizes, -sizes, np.int8([-128])]), (depth, 75))
    b[:, np.arange(75) % 18 != 0] = 0
    check(g, {g.typed(g.MatMulInteger(g.input(a), b), "int32"): wide(a) @ wide(b)})


def test_a_sum_beyond_int32_is_left_to_floats(g):
    a, b = np.full((1, 70000), 255, np.uint8), np.full((70000, 2), 127, np.int8)
    one = np.float32(1)
    y = g.MatMul(g.DequantizeLinear(g.input(a), one), g.DequantizeLinear(b, one))
    check(g, {y: np.full((1, 2), 255.0 * 127 * 70000)}, LONG_SUM)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_integer_convolutions_are_exact(g, rng, case, dtype, constant):
    image_shape, filter_shape, attributes = CONVOLUTIONS[case]
    x, w = sample(rng, dtype, *image_shape), sample(rng, dtype, *filter_shape)
    x_zero, w_zero = sample(rng, dtype), sample(rng, dtype, len(w))
    operands = (g.operand(value, constant) for value in (w, x_zero, w_zero))
    y = g.typed(g.ConvInteger(g.input(x), *operands, **attributes), "int32")
    filters = wide(w) - ref.per_channel(w_zero, w.ndim + 1)
    check(g, {y: ref.conv(wide(x) - x_zero, filters, **attributes)})


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_qlinear_convolutions_run_in_int8(g, rng, case, dtype):
    image_shape, filter_shape, attributes = CONVOLUTIONS[case]
    x, image = g.real_input(dtype, -4, *image_shape)
    w, filters = g.real_weights("int8", -8, filter_shape, axis=0)
    bias = rng.integers(-9999, 9999, len(filters), np.int32)
    y = ref.conv(image, filters, **attributes) + ref.per_channel(bias * x[1] * w[1], image.ndim)
    grid = g.grid(dtype, np.round(np.log2(y.std() / 64)))
    name = g.typed(g.QLinearConv(*x, *w, *grid, bias, **attributes), dtype)
    check(g, {name: quantize(y, *grid)})
    assert set(g.algorithms(name)) == {"int8"}


def qdq_conv(g, x, value, shape, **attributes):
    w, filters = g.real_weights("int8", -9, shape, axis=0)
    filters = filters + ref.per_channel(w[1] * w[2], 5)  # Tools write no zero points for int8.
    bias, step = g.rng.integers(-999, 999, shape[0], np.int32), np.float32(2**-10)
    operands = g.DequantizeLinear(*w[:2], axis=0), g.DequantizeLinear(bias, step)
    y = ref.conv(value, filters, **attributes) + ref.per_channel(bias * step, 4)
    return g.Conv(x, *operands, **attributes), y


@pytest.mark.parametrize("dtype", BYTES)
def test_a_residual_block_stays_in_bytes_with_one_kernel_for_each_layer(g, noise, dtype):
    picture = noise(2, 3, 12, 12)
    x, value = g.rounded(g.input(picture), picture, g.grid(dtype, -6))
    x, value = qdq_conv(g, x, value, (20, 3, 3, 3), pads=[1] * 4)
    shared = g.grid(dtype, -5)
    x, value = g.rounded(g.Relu(x), ref.relu(value), shared)
    pooled = ref.windows(value, [3, 3], -np.inf, [1] * 4, [2, 2]).max(-1)
    x = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    skip, skipped = g.rounded(x, pooled, shared)
    x, value = qdq_conv(g, skip, skipped, (32, 20, 3, 3), pads=[1] * 4)
    clipped = g.Clip(x, np.float32(0), np.float32(6))
    x, value = g.rounded(clipped, np.clip(value, 0, 6), g.grid(dtype, -4))
    x, value = g.rounded(*qdq_conv(g, x, value, (20, 32, 1, 1)), g.grid(dtype, -4))
    x, value = g.rounded(g.Relu(g.Add(skip, x)), ref.relu(value + skipped), g.grid(dtype, -3))
    x, value = qdq_conv(g, x, value, (1, 20, 1, 1))
    check(g, {x: value}, EXACT)
    kernels = [step["kernel"] for step in g.steps(x) if step["kernel"] != "copy"]
    assert kernels == ["quantize_bytes", "conv", "pool", "conv", "conv", "conv"]
    assert g.algorithms(x) == ["int8"] * 4
    assert "int8" not in g.algorithms(x, disable=["int8"])


EPILOGUES = {
    "none": (lambda g, y, other: y, lambda y, other: y),
    "residual": (lambda g, y, other: g.Add(other, y), np.add),
    "gate": (lambda g, y, other: g.Mul(y, other), np.multiply),
    "leaky": (lambda g, y, _: g.LeakyRelu(y, alpha=0.25), lambda y, _: np.maximum(y, y / 4)),
    "twice": (lambda g, y, other: g.Add(g.Relu(y), y), lambda y, _: ref.relu(y) + y),
    "late residual": (lambda g, y, other: g.Add(g.Relu(y), other), lambda y, o: ref.relu(y) + o),
    "broadcast": (
        lambda g, y, other: g.Add(y, g.Expand(other, [2, 1, 1])),
        lambda y, other: np.stack([y + other] * 2),
    ),
}


@pytest.mark.parametrize("quantizes", [False, True])
@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_epilogues_of_an_int8_product(g, rng, epilogue, rows, quantizes):
    build, formula = EPILOGUES[epilogue]
    x, a = g.real_input("uint8", -5, rows, 24)
    w, b = g.real_weights("uint8", -8, (83, 24), axis=0)
    bias, other = rng.integers(-64, 64, 83) / 16, rng.integers(-8, 8, (rows, 83)) / 4
    y = g.Gemm(g.DequantizeLinear(*x), g.DequantizeLinear(*w, axis=0), bias, transB=1)
    y, value = build(g, y, g.Abs(g.input(other))), formula(a @ b.T + bias, np.abs(other))
    if quantizes:
        y, value = g.rounded(y, value, g.grid("uint8", -3))
    check(g, {y: value}, EXACT)
    assert set(g.algorithms(y)) == {"int8"}


def test_ordinary_scales_differ_by_a_step_only_beside_a_tie(g, rng):
    (x, _, x_zero), _ = g.real_input("uint8", 0, 200, 96)
    w, w_scale = sample(rng, "int8", 96, 100), rng.uniform(1e-3, 2e-3, 100).astype(np.float32)
    x_scale, y_scale, y_zero = np.float32(0.0213), np.float32(0.0417), np.uint8(119)
    operands = x, x_scale, x_zero, w, w_scale, np.zeros(100, np.int8), y_scale, y_zero
    y = g.typed(g.QLinearMatMul(*operands), "uint8")
    steps = dequantize(g.feeds[x], x_scale, x_zero) @ (w * wide(w_scale)) / y_scale + y_zero
    outputs = load(g.model(y), threads=1).run(g.feeds)
    assert np.abs(outputs[y] - np.clip(steps, 0, 255)).max() < 0.5001
    assert_same_bits(load(g.model(y), threads=3).run(g.feeds), outputs)


@pytest.mark.parametrize("dtype", BYTES)
def test_a_dynamically_quantized_layer_is_one_product_in_each_of_its_forms(g, noise, dtype):
    x, bias = noise(2, 9, 40), noise(50)
    (w, w_scale, w_zero), b = g.real_weights(dtype, -9, (40, 50), axis=1)
    name = g.input(x)
    q, scale, zero = g.DynamicQuantizeLinear(name, outputs=3)
    sums = g.Cast(g.MatMulInteger(q, w, zero, w_zero), to=1)
    forms = [
        g.Add(bias, g.Mul(sums, g.Mul(scale, w_scale))),
        g.ms("MatMulIntegerToFloat", q, w, scale, w_scale, zero, w_zero, bias),
        g.ms("DynamicQuantizeMatMul", name, w, w_scale, w_zero, bias),
    ]
    forms = [g.Gelu(y) for y in forms]
    check(g, dict.fromkeys(forms, ref.gelu(dequantize(*quantize_dynamically(x)) @ b + bias)))
    for y in forms:
        last = g.steps(y)[-1]
        assert (last["kernel"], last["algorithm"]) == ("matmul", "int8")


def test_pieces_are_quantized_before_they_are_joined_and_tables_after_a_lookup(g):
    (a, first), (b, second) = g.real_input("uint8", -3, 4, 6), g.real_input("uint8", -2, 4, 9)
    w, table = g.real_weights("uint8", -4, (1000, 16))
    joined = g.typed(g.ms("QLinearConcat", *a[1:], *a, *b, axis=-1), "uint8")
    rows = g.Gather(g.DequantizeLinear(*w), g.input([[7, 999]]))
    expected = {joined: quantize(np.hstack([first, second]), *a[1:]), rows: table[[[7, 999]], :]}
    check(g, expected, EXACT)
    assert max(step["bytes"] for step in g.steps(rows)) < table.size


@pytest.mark.parametrize("dtype", BYTES)
def test_onnx_runtimes_operators_on_bytes(g, rng, dtype):
    (a, x), (b, y) = g.real_input(dtype, -5, 2, 8, 4, 4), g.real_input(dtype, -6, 8, 1, 4)
    grid, fine = g.grid(dtype, -4), g.grid(dtype, -7)
    flags = sample(rng, "bool", 4, 1)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    means = ref.windows(x.transpose(0, 3, 1, 2), [2, 2], 0, strides=[2, 2]).mean(-1)
    cases = {
        g.ms("QLinearAdd", *a, *b, *grid): x + y,
        g.ms("QLinearMul", *a, *b, *grid): x * y,
        g.ms("QLinearWhere", flags, *a, *b, *grid): np.where(flags, x, y),
        g.ms("QLinearLeakyRelu", *a, *grid, alpha=0.125): np.maximum(x, x / 8),
        g.ms("QLinearGlobalAveragePool", *a, *grid): x.mean((2, 3), keepdims=True),
        g.ms("QLinearReduceMean", *a, *grid, axes=[1], keepdims=0): x.mean(1),
        g.ms("QLinearAveragePool", *a, *grid, channels_last=1, **halving): np.moveaxis(means, 1, 3),
    }
    smooth = {
        g.ms("QLinearSigmoid", *a, *fine): ref.sigmoid(x),
        g.ms("QLinearSoftmax", *a, *fine, axis=1, opset=13): ref.softmax(x, 1),
        g.ms("QLinearSoftmax", *a, *fine, axis=2, opset=12): ref.softmax(x, (2, 3)),
    }
    expected = {name: quantize(value, *grid) for name, value in cases.items()}
    expected |= {name: quantize(value, *fine) for name, value in smooth.items()}
    check(g, {g.typed(name, dtype): value for name, value in expected.items()})


def test_qgemm_gives_floats_or_bytes(g, rng):
    (a, x), (b, w) = g.real_input("uint8", -5, 20, 3), g.real_weights("int8", -8, (9, 20), axis=0)
    bias, grid = rng.integers(-9999, 9999, 9, np.int32), g.grid("uint8", -4)
    value = 0.5 * (x.T @ w.T + bias * a[1] * b[1])
    how = {"transA": 1, "transB": 1, "alpha": 0.5}
    as_bytes = g.typed(g.ms("QGemm", *a, *b, bias, *grid, **how), "uint8")
    check(g, {g.ms("QGemm", *a, *b, bias, **how): value, as_bytes: quantize(value, *grid)}, EXACT)


def test_quantized_embeddings_and_attention(g, noise):
    (a, x), (b, w) = g.real_input("uint8", -7, 2, 5, 16), g.real_weights("int8", -8, (16, 48), 1)
    bias = noise(48)
    attended = g.ms("QAttention", a[0], b[0], bias, a[1], b[1], None, a[2], b[2], num_heads=2)
    q, k, v = (x @ w + bias).reshape(2, 5, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    heads = ref.softmax(q @ k.swapaxes(2, 3) / 8**0.5) @ v

    shapes = (30, 16), (9, 16), (2, 16), (16,), (16,)
    tables, real = zip(*(g.real_weights("uint8", -7, shape) for shape in shapes), strict=True)
    values, scales, zeros = zip(*tables, strict=True)
    ids, segments = np.array([[3, 29, 0]], np.int32), np.array([[0, 1, 1]], np.int32)
    operands = g.input(ids), g.input(segments), *values, None, *scales, *zeros
    embedded = g.ms("QEmbedLayerNormalization", *operands, epsilon=1e-5)
    normalized = ref.normalize(real[0][ids] + real[1][:3] + real[2][segments]) * real[3] + real[4]
    check(g, {attended: heads.swapaxes(1, 2).reshape(2, 5, 16), embedded: normalized})
    assert g.algorithms(attended) == ["int8"] * 2


def test_a_quantized_lstm_is_the_lstm_of_its_dequantized_weights(g, rng, noise):
    x, bias = g.input(noise(5, 2, 6)), noise(2, 32)
    w, r = sample(rng, "int8", 2, 6, 16), sample(rng, "uint8", 2, 4, 16)
    w_grid, r_grid = g.grid("int8", -8, 2, 16), g.grid("uint8", -8, 2)
    how = {"hidden_size": 4, "direction": "bidirectional"}
    y = g.ms("DynamicQuantizeLSTM", x, w, r, bias, *[None] * 4, *w_grid, *r_grid, **how)
    w = dequantize(w.swapaxes(1, 2), *(p[..., None] for p in w_grid))
    r = dequantize(r.swapaxes(1, 2), *(p[:, None, None] for p in r_grid))
    plain = Graph()
    expected = plain.LSTM(plain.input(g.feeds[x]), w, r, bias, **how)
    check(g, {y: ref.evaluate(plain.model(expected), plain.feeds)[0]})


def test_mismatched_operands_are_refused(g, rng):
    x, w = g.input(sample(rng, "uint8", 2, 5)), sample(rng, "int8", 5, 3)
    unknown = g.input(sample(rng, "uint8", 2, 7), shape=[2, "depth"])
    refused = {
        g.MatMulInteger(x, w, np.int8(0)): ["uint8", "zero point is int8"],
        g.MatMulInteger(x, w, None, np.zeros(4, np.int8)): ["4 scales or zero points", "size 3"],
        g.MatMulInteger(x, w, np.zeros((2, 5), np.uint8)): ["not within them"],
        g.MatMulInteger(x, wide(w)): ["int8 or uint8", "float32"],
        g.MatMulInteger(unknown, w): ["7 columns", "5 rows"],
        g.DequantizeLinear(x, np.ones((2, 2)), block_size=2): ["blocks of 2", "[2, 3]"],
    }
    for y, facts in refused.items():
        with raises(ValueError, *facts):
            load(g.model(y)).run(g.feeds)

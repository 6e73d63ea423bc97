"""Weights of 4, 8 and 16 bits beside float activations, and networks of 16-bit floats."""

import ml_dtypes
import numpy as np
import pytest
import reference as ref
from helpers import LONG_SUM, assert_close, assert_same_bits, check, load, raises, reopened, sample
from quantized import Quantized, dequantize, pack

HALVES = [np.float16, ml_dtypes.bfloat16]
# One row decodes as it goes, and many share widened weights.
ROWS = [1, 3, 50]
# The tables of bitsandbytes.
FP4 = np.outer([1, -1], [0, 0.0625, 8, 12, 4, 6, 2, 3]).ravel() / 12
NF4 = np.array([
    -1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0,
    0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1,
])  # fmt: skip


@pytest.fixture
def g(rng):
    return Quantized(rng)


def saved_bytes(g, y, folder, **options):
    load(g.model(y), **options).save(folder / "model.tcm")
    return (folder / "model.tcm").stat().st_size


def nbits(g, bits, depth, columns, block, zero_points="packed"):
    """MatMulNBits's operands after A, its attributes, and the weights that they stand for."""
    blocks = -(-depth // block)
    codes = g.rng.integers(0, 2**bits, (columns, blocks, block))
    scales = (g.rng.uniform(-1, 1, (columns, blocks)) / 2**bits / depth**0.5).astype(np.float16)
    zeros = g.rng.integers(0, 2**bits, (columns, blocks))
    if zero_points is None:
        zeros, stored = np.full_like(zeros, 2 ** (bits - 1)), None
    elif zero_points == "float":
        zeros = stored = zeros + 0.25
    else:
        stored = pack(zeros, bits)
    weights = dequantize(codes, scales[..., None], zeros[..., None]).reshape(columns, -1)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return [pack(codes, bits), scales.astype(np.float32), stored], attributes, weights[:, :depth].T


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("depth", "columns", "block"), [(96, 70, 32), (45, 5, 16), (1700, 33, 512), (20, 16, 128)]
)
def test_matmul_nbits(g, noise, depth, columns, block, bits, zero_points, rows):
    operands, attributes, weights = nbits(g, bits, depth, columns, block, zero_points)
    x, bias, residual = noise(rows, depth), noise(columns), noise(rows, columns)
    y = g.ms("MatMulNBits", g.input(x), *operands, None, bias, accuracy_level=4, **attributes)
    y = g.Relu(g.Add(y, g.input(residual)))
    check(g, {y: ref.relu(x @ weights + bias + residual)}, LONG_SUM)
    if bits > 2 and zero_points != "float":
        assert [step["algorithm"] for step in g.steps(y)] == [f"{bits}-bit weights"]


def test_matmul_nbits_with_reordered_rows_or_weights_from_an_input(g, rng, noise):
    (packed, scales, _), attributes, weights = nbits(g, 4, 64, 8, 16, None)
    x, groups = noise(64), rng.permutation(np.arange(64, dtype=np.int32) // 16)
    reordered = weights / scales.repeat(16, 1).T * scales[:, groups].T
    name = g.input(x)
    expected = {
        g.ms("MatMulNBits", name, packed, scales, None, groups, **attributes): x @ reordered,
        g.ms("MatMulNBits", name, g.input(packed), scales, **attributes): x @ weights,
        g.ms("MatMulNBits", name, packed, scales, **attributes): x @ weights,
    }
    check(g, expected)


def test_matmul_nbits_refuses_weights_of_another_size(g, noise):
    operands, attributes, _ = nbits(g, 4, 64, 8, 16)
    x = g.input(noise(2, 64))
    with raises(ValueError, "MatMulNBits"):
        load(g.model(g.ms("MatMulNBits", x, *operands, **attributes | {"N": 9})))
    with raises(NotImplementedError, "bits=3"):
        load(g.model(g.ms("MatMulNBits", x, *operands, **attributes | {"bits": 3})))


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("depth", [128, 40])
@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(g, rng, noise, quant_type, depth, rows):
    x, codes = noise(rows, depth), rng.integers(0, 16, 35 * depth)
    scales = noise(-(-len(codes) // 64))
    weights = ([FP4, NF4][quant_type][codes] * scales.repeat(64)[: len(codes)]).reshape(35, depth)
    packed = (codes[::2] * 16 + codes[1::2]).astype(np.uint8)
    attributes = {"K": depth, "N": 35, "block_size": 64, "quant_type": quant_type}
    y = g.ms("MatMulBnb4", g.input(x), packed, scales, **attributes)
    check(g, {y: x @ weights.T}, LONG_SUM)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(g, rng, noise, bits, has_zero_points):
    codes, zeros = rng.integers(0, 2**bits, (50, 48)), rng.integers(0, 2**bits, (50, 3))
    scales, ids = noise(50, 3), np.array([[4, 49, -1], [0, 4, 7]])
    operands = pack(codes, bits), g.input(ids), scales, *[pack(zeros, bits)] * has_zero_points
    y = g.ms("GatherBlockQuantized", *operands, bits=bits, block_size=16)
    zeros = zeros.repeat(16, 1) if has_zero_points else 2 ** (bits - 1)
    check(g, {y: dequantize(codes, scales.repeat(16, 1), zeros)[ids]})


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("depth", "axis"), [(300, None), (37, 1), (1000, 1)])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_dequantized_weights_stay_bytes(g, noise, dtype, depth, axis, rows):
    x, (w, weights) = noise(rows, depth), g.real_weights(dtype, -11, (depth, 40), axis)
    y = g.MatMul(g.input(x), g.DequantizeLinear(*w))
    check(g, {y: x @ weights}, LONG_SUM)
    assert g.algorithms(y) == ["8-bit weights"]


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2"])
@pytest.mark.parametrize(("block", "algorithm"), [(32, "4-bit weights"), (4, "direct")])
def test_initializers_of_a_few_bits(g, rng, noise, block, algorithm, dtype):
    dtype = getattr(ml_dtypes, dtype)
    limits = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1
    w, zeros = rng.integers(*limits, (96, 21)), rng.integers(*limits, (96 // block, 21))
    x, scales = noise(2, 96), noise(*zeros.shape)
    name = g.input(x)
    for zero in (zeros, None):
        operands = w.astype(dtype), scales, None if zero is None else zero.astype(dtype)
        y = g.MatMul(name, g.DequantizeLinear(*operands, axis=0, block_size=block))
        shifted = w if zero is None else w - zero.repeat(block, 0)
        check(g, {y: x @ (shifted * scales.repeat(block, 0))}, LONG_SUM)
        assert g.algorithms(y) == [algorithm]


def test_a_table_of_int4_is_gathered_but_nothing_is_quantized_to_it(g, rng, noise):
    table, scales = rng.integers(-8, 8, (9, 40)), noise(9, 3)
    stored = table.astype(ml_dtypes.int4)
    y = g.ms("GatherBlockQuantized", stored, g.input([8, 2]), scales, block_size=16)
    check(g, {y: (table * scales.repeat(16, 1)[:, :40])[[8, 2]]})
    grid = g.constant(1.0), g.constant(stored[0, 0])
    rounded = g.DequantizeLinear(g.QuantizeLinear(y, *grid), *grid)
    with raises(NotImplementedError, "int4"):
        load(g.model(rounded))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "attributes"),
    [
        *(("MatMul", (rows, 900), (900, 83), {}) for rows in ROWS),
        ("Conv", (1, 40, 5, 5), (110, 40, 1, 1), {}),
        ("Conv", (2, 100, 13, 13), (24, 100, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ("Conv", (1, 32, 16, 16), (32, 32, 3, 3), {"pads": [1] * 4}),
        ("Conv", (1, 3, 30, 30), (32, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ("Conv", (1, 48, 6, 6), (60, 16, 3, 3), {"group": 3}),
        ("Conv", (1, 200, 7, 7), (200, 1, 5, 5), {"group": 200}),
    ],
)
def test_weights_that_fit_in_16_bits_are_stored_so(
    g, noise, tmp_path, half, op, x_shape, w_shape, attributes
):
    x, w = noise(*x_shape), (noise(*w_shape) / 32).astype(half)
    y = g.node(op, g.input(x), g.Cast(w, to=1), **attributes)
    exact = w.astype(np.float64)
    check(g, {y: x @ exact if op == "MatMul" else ref.conv(x, exact, **attributes)}, LONG_SUM)
    off = {"disable": ["half_weights"]}
    assert saved_bytes(g, y, tmp_path, **off) - saved_bytes(g, y, tmp_path) > 0.9 * w.nbytes
    assert_same_bits(load(g.model(y)).run(g.feeds), load(g.model(y), **off).run(g.feeds))


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("half", HALVES)
def test_every_16_bit_weight_widens_exactly(g, half, rows):
    w = np.arange(2**16, dtype=np.uint16).view(half).reshape(1, -1)
    y = g.typed(g.MatMul(g.input(np.ones((rows, 1), half)), w), half)
    actual = load(g.model(y)).run(g.feeds)[y].astype(np.float32)
    expected = w.astype(np.float32).repeat(rows, 0)
    assert_close(actual, expected, (0, np.finfo(np.float32).tiny))  # Products flush denormals.


def test_one_weight_that_does_not_fit_keeps_all_in_float32(g, noise):
    w = noise(100, 100).astype(np.float16).astype(np.float32)
    w[-1, -1] = 1 + 2**-20
    assert g.algorithms(g.MatMul(g.input(noise(2, 100)), w)) == ["direct"]


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("half", HALVES)
def test_a_network_of_halves_is_fused_and_rounds_once(g, noise, half, precision):
    def drawn(*shape, scale=1.0):
        value = (noise(*shape) * scale).astype(half)
        return value, value.astype(np.float64)

    (table, rows), (gain, gains) = drawn(99, 64), drawn(64)
    ids = np.array([[5, 98, 0, 41]])
    x = g.LayerNormalization(g.Gather(table, g.input(ids)), gain)
    value = ref.normalize(rows[ids]) * gains
    stored, exact = zip(*(drawn(64, 64, scale=0.06) for _ in range(4)), strict=True)
    q, k, v = (g.MatMul(x, w) for w in stored[:3])
    mixed = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), v)
    y = g.typed(g.Add(g.Mul(g.Relu(g.MatMul(mixed, stored[3])), gain), x), half)
    q, k, v = (value @ w for w in exact[:3])
    expected = ref.relu(ref.softmax(q @ k.swapaxes(1, 2)) @ v @ exact[3]) * gains + value

    model = load(g.model(y), precision=precision)
    outputs = model.run(g.feeds)
    assert_close(outputs[y], expected, (2**-11, 1e-5 if precision == "exact" else 3e-3))
    assert_same_bits(reopened(model).run(g.feeds), outputs)
    kernels = [step["kernel"] for step in g.steps(y)]
    assert kernels[2:] == ["layer_norm", "matmul", "attention", "matmul", "elementwise"]
    assert g.algorithms(y) == ["16-bit weights"] * 2


def test_a_cast_to_16_bits_still_rounds_and_constant_values_still_attend(g, rng, noise):
    x, k = noise(3, 8) * 100, sample(rng, "float16", 8, 6) / 128
    v = sample(rng, "float16", 6, 5)
    narrow = g.Cast(g.input(x), to=10)
    y = g.Cast(g.MatMul(g.Softmax(g.MatMul(narrow, g.input(k))), v), to=1)
    rounded = x.astype(np.float16).astype(np.float64)
    outputs = load(g.model(y)).run(g.feeds)
    assert_close(outputs[y], ref.softmax(rounded @ k) @ v)


def test_four_bit_weights_beside_float16(g, noise, tmp_path):
    (packed, scales, zeros), attributes, weights = nbits(g, 4, 512, 256, 64)
    x, bias = noise(2, 512).astype(np.float16), noise(256).astype(np.float16)
    operands = g.input(x), packed, scales.astype(np.float16), zeros, None, bias
    y = g.typed(g.ms("MatMulNBits", *operands, **attributes), "float16")
    check(g, {y: x @ weights + bias}, (2e-3, 2e-3))
    assert saved_bytes(g, y, tmp_path) < 0.7 * weights.size

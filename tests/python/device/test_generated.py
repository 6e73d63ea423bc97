"""The generated kernels, against the CPU's results and NumPy's."""

import numpy as np
import pytest
import tilecast as tc
from gpu import assert_near, assert_same, down, kernels_of, needs_hardware, up
from helpers import DTYPES, raises, sample
from tensor_cases import random_shape, random_subscript

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-40, 88.7, -104.0, 3e9, 1e30, np.inf, -np.inf, np.nan]
UNARY = "neg abs floor ceil round sqrt exp log log1p sin cos tanh erf sigmoid"


def both(function, *arrays):
    """The results on the GPU and on the CPU."""
    return function(*map(up, arrays)), function(*map(tc.asarray, arrays)).numpy()


@pytest.mark.parametrize("name", [*UNARY.split(), "gelu", "silu"])
def test_float32_functions_equal_the_cpus_bit_for_bit(name, rng):
    x = np.float32([*SPECIAL, *rng.standard_normal(1010) * 10 ** rng.uniform(-3, 2, 1010)])
    function = getattr(tc, name, None) or getattr(tc.nn, name)
    gpu, cpu = both(function, x)
    # The CPU's baseline target has no fused multiply-add.
    assert_near(gpu, cpu, (0, 0) if tc.isa() != "baseline" else (1e-6, 1e-7))


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d != "bool"])
def test_arithmetic_wraps_and_rounds_as_on_the_cpu(dtype, rng):
    a, b = sample(rng, dtype, 2, 300)
    b[b == 0] = 1
    for function in (lambda x, y: tc.maximum(x * y - x, y), tc.remainder, lambda x, y: x // y):
        assert_same(*both(function, a, b))


@pytest.mark.parametrize("to", DTYPES)
def test_casts_equal_the_cpus(to):
    assert_same(*both(lambda x: x.to(to), np.float32([*SPECIAL, 255.9, 65520.0, -3e9, 1e19])))


def test_division_by_zero_is_an_error_and_writes_nothing():
    out = tc.full((3,), 7, device="cuda")
    with raises(ValueError, "division by zero"):
        tc.remainder(up(np.arange(3)), up(np.arange(3)), out=out)
    assert_same(out, np.full(3, 7))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((70, 130), (1, 0)),
        ((80, 144), (1, 0)),
        ((3, 12, 40), (0, 2, 1)),
        ((2, 3, 33, 41), (0, 2, 3, 1)),
        ((2, 50, 21, 3), (0, 3, 1, 2)),
        ((2, 5, 3, 16), (0, 2, 1, 3)),
    ],
)
def test_permuted_copies(dtype, shape, order, rng):
    x = sample(rng, dtype, *shape)
    assert_same(up(x).permute(order).contiguous(), x.transpose(order))


@pytest.mark.parametrize("side", [45, 48])
def test_operands_that_cross_and_broadcast(side, rng):
    a, b, c = sample(rng, "float32", 3, side, side)
    assert_same(tc.where(up(c[0] > 0), up(a), up(b).T), np.where(c[0] > 0, a, b.T))


@pytest.mark.parametrize("start", [0, 1, 2])
def test_any_alignment(start, rng):
    x = sample(rng, "float32", 4 * 64 + 2)
    rows = up(x)[start : start + 256].view(4, 64)
    expected = x[start : start + 256].reshape(4, 64)
    assert_same(rows + rows, expected * 2)
    assert_same(rows.T.contiguous(), expected.T)
    assert_near(rows @ rows.T, expected.astype(float) @ expected.T)
    assert_same(rows.sum(1), down(up(expected).sum(1)))


def test_random_subscripts_read_and_write(rng):
    for _ in range(25):
        x = sample(rng, "int32", *random_shape(rng))
        key = random_subscript(rng, x.shape, arrays=True)
        tensor = up(x)
        try:
            expected = np.asarray(x[key])
        except IndexError:
            continue
        assert_same(tensor[key], expected)
        tensor[key] = x[key] = 5
        assert_same(tensor, x)


def test_a_bad_index_is_an_error_and_writes_nothing(rng):
    x = sample(rng, "float32", 5, 8)
    tensor = up(x)
    with raises(IndexError, "index 5", "size 5"):
        tc.index_select(tensor, 0, [1, 5])
    with raises(IndexError, "index -6"):
        tensor[[0, -6]] = up(x[:2] + 1)
    assert_same(tensor[[4, -5]], x[[4, -5]])
    assert_same(tc.take(tensor.T, [3, -1]), x.T.take([3, -1]))
    assert_same(tensor, x)


def test_updates_at_one_place_add_up_in_the_cpus_order(rng):
    index, source = rng.integers(0, 7, 500), sample(rng, "float32", 500, 3)
    assert_same(*both(lambda x, y: tc.index_add(x, 0, index, y), source[:7], source))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 1000), 1),
        ((700, 5), 0),
        ((40, 70), 0),
        ((4, 5, 6, 8), (0, 2)),
        ((70001,), 0),
        ((9000, 40), 0),
        ((300, 3), 1),
        ((3, 0), 1),
    ],
)
def test_sums_along_any_axes(shape, axes, rng):
    x = sample(rng, "float32", *shape) + 1
    assert_near(tc.sum(up(x), axes), x.sum(axes, float))


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_and_running_sums(axis, rng):
    x = rng.integers(-9, 9, (70, 1100)).astype("float32")
    assert_same(tc.cumsum(up(x), axis), x.cumsum(axis))
    x = x[:, :90].copy()
    x[5, 7] = x[5, 9] = np.nan
    assert_same(tc.amax(up(x), axis), x.max(axis))
    assert_same(tc.argmin(up(x), axis), x.argmin(axis))


@pytest.mark.parametrize("size", [5, 768, 5001])
def test_norms_and_softmax_are_one_kernel_and_keep_precision(size, noise):
    x, scale = noise(3, size), noise(size)
    shifted = np.float32(x + 1e4).astype(float)
    on_gpu, factors = up(np.float32(shifted)), up(np.float32(scale))
    kernels, y = kernels_of(lambda: tc.nn.layer_norm(on_gpu, (size,), factors))
    centred = shifted - shifted.mean(1, keepdims=True)
    assert_near(y, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * scale)
    assert kernels == [("normalize", "generated")]
    powers = np.exp(centred)
    assert_near(tc.nn.softmax(on_gpu, 1), powers / powers.sum(1, keepdims=True), (1e-5, 0))


@needs_hardware
@pytest.mark.large
def test_more_than_two_to_the_31_elements():
    rows = tc.arange(0, 251, dtype="uint8").to("cuda").expand(2**23 + 2**19, 251).contiguous()
    assert rows.numel() > 2**31
    assert (rows + 1).T.contiguous()[:, -1].tolist() == list(range(1, 252))
    assert tc.sum(rows).item() == rows.shape[0] * 250 * 251 // 2
    assert rows[[-1, 0]].tolist() == [list(range(251))] * 2


@needs_hardware
@pytest.mark.large
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_large_copies_and_gathers(dtype, rng):
    x = sample(rng, dtype, 1500, 1, 4112)
    index = rng.integers(0, 1500, 3001)
    assert_same(up(x).permute(2, 1, 0).contiguous(), x.T)
    assert_same(up(x)[index] * 2, x[index] * 2)

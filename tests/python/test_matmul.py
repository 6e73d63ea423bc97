"""MatMul and Gemm against float64, over tile edges, long sums, batches, strides and epilogues."""

import itertools

import numpy as np
import pytest
from epilogues import each_epilogue
from helpers import Graph, check, rounded

# Constant weights are packed at load and others at each run, which are different paths.
either_weights = pytest.mark.parametrize("constant", [True, False], ids=["constant", "input"])

# A product of unit-sized values keeps nearly all of float32's precision, even over a long K.
PRODUCT = (3e-5, 3e-5)


def operands(noise, a_shape, b_shape):
    """Random operands whose product has entries of about one."""
    return rounded(noise(*a_shape) / np.sqrt(a_shape[-1])), noise(*b_shape)


def check_product(noise, a_shape, b_shape, constant):
    g = Graph()
    a, b = operands(noise, a_shape, b_shape)
    check(g, {g.MatMul(g.input(a), g.operand(b, constant)): a @ b}, PRODUCT)


@either_weights
@pytest.mark.parametrize("rows", range(1, 21))
def test_every_row_count_with_column_tails(noise, rows, constant):
    for columns in (1, 7, 16, 17, 33, 48, 63, 64, 81):
        check_product(noise, (rows, 19), (19, columns), constant)


@either_weights
def test_every_column_count(noise, constant):
    for columns in range(1, 67):
        check_product(noise, (7, 5), (5, columns), constant)


@either_weights
@pytest.mark.parametrize("depth", [1, 2, 3, 15, 255, 256, 257, 1024, 1025, 2048, 2049, 3100])
def test_inner_dimension_across_block_edges(noise, depth, constant):
    for rows in (1, 3, 13):
        check_product(noise, (rows, depth), (depth, 37), constant)


@either_weights
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((197, 96), (96, 203)),
        ((1, 300), (300, 1501)),
        ((1501, 40), (40, 3)),
        ((3, 5, 7), (7, 19)),
        ((3, 5, 7), (3, 7, 19)),
        ((5, 7), (3, 7, 19)),
        ((1, 5, 7), (3, 7, 19)),
        ((2, 1, 5, 7), (3, 7, 19)),
        ((2, 3, 1, 7), (2, 1, 7, 1)),
        ((5, 7), (1, 1, 7, 19)),
        ((2, 1, 3, 4, 5), (1, 4, 1, 5, 6)),
        ((2, 6, 33, 32), (2, 6, 32, 33)),
        ((37,), (37,)),
        ((37,), (37, 19)),
        ((19, 37), (37,)),
        ((37,), (2, 3, 37, 5)),
        ((2, 3, 5, 37), (37,)),
    ],
    ids=str,
)
def test_large_batched_broadcast_and_vector_operands(noise, a_shape, b_shape, constant):
    check_product(noise, a_shape, b_shape, constant)


def test_constant_left_operand(noise):
    g = Graph()
    a, b = operands(noise, (9, 21), (2, 21, 18))
    check(g, {g.MatMul(a, g.input(b)): a @ b}, PRODUCT)


def test_one_weight_serves_several_products(noise):
    g = Graph()
    a, w = operands(noise, (5, 18), (18, 18))
    x, shared = g.input(a), g.constant(w)
    expected = {
        g.MatMul(x, shared): a @ w,
        g.Gemm(x, shared, transB=1, alpha=2.0): 2 * a @ w.T,
        g.Gather(shared, g.input([3, 0])): w[[3, 0]],
    }
    check(g, expected, PRODUCT)


def plain(g, x):
    return g.input(x), x


def transposed(g, x):
    return g.Transpose(g.input(x.swapaxes(1, 2)), perm=[0, 2, 1]), x


def interleaved_batch(g, x):
    return g.Transpose(g.input(x.swapaxes(0, 1)), perm=[1, 0, 2]), x


def every_other_column(g, x):
    return g.Slice(g.input(x.repeat(2, 2)), [1], [2 * x.shape[2]], [2], [2]), x


def reversed_axes(g, x):
    return g.Slice(g.input(x), [-1] * 3, [-99] * 3, [0, 1, 2], [-1] * 3), np.flip(x)


def one_row_expanded(g, x):
    return g.Expand(g.input(x[:1, :1]), x.shape), np.broadcast_to(x[:1, :1], x.shape)


VIEWS = [plain, transposed, interleaved_batch, every_other_column, reversed_axes, one_row_expanded]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(VIEWS, VIEWS)))
def test_strided_operands(noise, left, right):
    for rows in (1, 14):
        g = Graph()
        a, b = operands(noise, (3, rows, 21), (3, 21, 35))
        (x, a), (w, b) = left(g, a), right(g, b)
        check(g, {g.MatMul(x, w): a @ b}, PRODUCT)


@either_weights
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize("c_shape", [None, (), (1,), (21,), (1, 21), (9, 1), (9, 21)], ids=str)
def test_gemm(noise, c_shape, trans_a, trans_b, constant):
    a, b = operands(noise, (9, 13), (13, 21))
    c = 0 if c_shape is None else noise(*c_shape)
    for alpha, beta in [(1.0, 1.0), (-0.5, 2.0), (2.0, 0.0)]:
        g = Graph()
        inputs = [g.input(a.T if trans_a else a), g.operand(b.T if trans_b else b, constant)]
        if c_shape is not None:
            inputs.append(g.operand(c, constant))
        y = g.Gemm(*inputs, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
        check(g, {y: alpha * a @ b + beta * c}, PRODUCT)


@each_epilogue
@either_weights
def test_epilogue(noise, epilogue, constant):
    # A long K is summed in blocks, and the epilogue must wait for the last of them.
    for a_shape, columns in [((2, 7, 19), 83), ((1, 19), 21), ((5, 19), 1), ((8, 2100), 19)]:
        g = Graph()
        a, w = operands(noise, a_shape, (a_shape[-1], columns))
        product = g.MatMul(g.input(a), g.operand(w, constant))
        y, expected = epilogue(g, product, a @ w, noise(columns), noise)
        check(g, {y: expected}, PRODUCT)


def test_residual_may_be_the_left_operand_or_another_product(noise):
    g = Graph()
    a, w = operands(noise, (13, 70), (70, 70))
    w = w / 8
    x = g.Neg(g.input(a))
    y = g.Add(g.MatMul(x, w), x)
    z = g.Add(g.MatMul(y, w), g.MatMul(x, w.T))
    check(g, {z: (-a @ w - a) @ w - a @ w.T}, PRODUCT)


@either_weights
def test_nan_and_infinity_stay_in_their_row_and_column(noise, constant):
    g = Graph()
    a, w = operands(noise, (8, 19), (19, 21))
    a[2, 18], a[7, 0], w[0, 20] = np.nan, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * w).sum(1)
    check(g, {g.MatMul(g.input(a), g.operand(w, constant)): expected}, PRODUCT)

"""Rare operators on the shapes and values that ONNX's own cases leave out."""

import numpy as np
import pytest
from helpers import (
    EXACT,
    ROUNDING,
    Graph,
    assert_close,
    check,
    load,
    noise_source,
    parse,
    raises,
    rounded,
    tensor,
)
from onnx.reference import ReferenceEvaluator
from reference import conv, softmax, windows

noise = noise_source(51)


def dynamic(g, value, dtype=None):
    return g.input(value, dtype, [None] * np.ndim(value))


def check_by_reference(g, *names, tol=(1e-4, 1e-4)):
    expected = ReferenceEvaluator(g.model(*names)).run(None, g.feeds)
    check(g, dict(zip(names, expected, strict=True)), tol)


FUNCTIONS = {
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Expm1": np.expm1,
}


@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float16", 1e-3), ("float32", 1e-6), ("float64", 4e-15)]
)
def test_functions_keep_their_relative_accuracy_everywhere(op, dtype, rtol):
    limits, g = np.finfo(dtype), Graph(29)
    sizes = np.geomspace(float(limits.tiny) * 4, float(limits.max) / 2, 300)
    near_one = 1 + np.outer([-1, 1], np.geomspace(float(limits.eps), 0.5, 20)).ravel()
    x = np.concatenate([sizes, near_one, [0, 1, 11.5, 89, 710, np.inf, np.nan]]).astype(dtype)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[op](x.astype(np.float64))
        exact = np.where(np.isinf(exact.astype(dtype)), exact * np.inf, exact)
    check(g, {g.node(op, g.input(x, dtype)): exact}, (rtol, 0))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqnc,bnchw->bqnhw", [(2, 3, 4, 5), (2, 4, 5, 2, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ab,cd,bc->ad", [(2, 3), (4, 5), (3, 4)]),
        ("iij,jk->ik", [(3, 3, 4), (4, 2)]),
        ("ii", [(4, 4)]),
        ("i,j", [(3,), (4,)]),
        ("Ba,aB->", [(2, 3), (3, 2)]),
        ("ij,jk->ik", [(2, 1), (5, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("a...b->b...", [(2, 3, 4)]),
        (",ij->ji", [(), (2, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_einsum(equation, shapes, dtype):
    g, operands = Graph(), [np.round(noise(*shape) * 3) for shape in shapes]
    y = g.Einsum(*(dynamic(g, x, dtype) for x in operands), equation=equation)
    check(g, {y: np.einsum(equation, *operands)}, EXACT)


def test_einsum_refuses_a_diagonal_that_is_not_square():
    g = Graph()
    with pytest.raises(ValueError, match="Einsum"):
        load(g.model(g.Einsum(dynamic(g, noise(2, 3)), equation="ii->i"))).run(g.feeds)


@pytest.mark.parametrize("shape", [(), (0,), (77,), (3, 0), (5, 19), (2, 3, 4, 9)])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_nonzero(shape, share):
    x, g = np.where(np.random.default_rng(0).random(shape) < share, np.nan, -0.0), Graph()
    check(g, {g.NonZero(dynamic(g, x)): np.argwhere(x).T})


@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), None), ((9, 7), None), ((40, 3), 0), ((2, 30, 2), -2)]
)
@pytest.mark.parametrize("ordered", [0, 1])
def test_unique(shape, axis, ordered):
    x, g = np.round(noise(*shape) / 1.5) + 0.0, Graph()
    if axis is None:
        x[x > 1] = np.nan
    y, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if ordered else np.argsort(first)
    expected = y.take(order, axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]
    names = g.Unique(dynamic(g, x), axis=axis, sorted=ordered, outputs=4)
    check(g, dict(zip(names, expected, strict=True)))


@pytest.mark.parametrize("size", [0, 1, 2, 7, 40])
def test_determinant(size):
    x, g = noise(2, 3, size, size), Graph()
    x[0, 0, :1] = 0
    check(g, {g.Det(dynamic(g, x, "float64")): np.linalg.det(x)}, (1e-10, 0))


def test_log_sum_exp_neither_overflows_nor_loses_infinities():
    x, g = (
        np.array([[1e4, 1e4], [-1e4, -np.inf], [-np.inf] * 2, [np.inf, 0], [np.nan, 0]]),
        Graph(29),
    )
    with np.errstate(invalid="ignore"):
        running = np.logaddexp.accumulate(x, 1)
    total = g.ReduceLogSumExp(g.input(x), np.array([1]), keepdims=0)
    check(g, {total: running[:, 1], g.LogCumSumExp(g.input(x), axis=1): running})


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("sizes", [(11,), (7, 9), (5, 6, 7)])
def test_max_pool_indices_name_the_first_maximum(sizes, storage_order, dtype):
    x, g, rank = np.round(noise(2, 5, *sizes)), Graph(), len(sizes)
    kernel = [3, 2, 2][:rank]
    geometry = {"strides": [2] * rank, "pads": [1] * rank * 2, "dilations": [1, 2, 1][:rank]}
    plane = np.arange(np.prod(sizes)).reshape(sizes, order="CF"[storage_order])
    places = np.arange(10.0).reshape(2, 5, *[1] * rank) * plane.size + plane
    taps = windows(x, kernel, np.nan, **geometry, ceil_mode=1)
    first = np.nanargmax(taps, -1)[..., None]
    places = np.take_along_axis(windows(places, kernel, -1, **geometry, ceil_mode=1), first, -1)
    geometry |= {"kernel_shape": kernel, "ceil_mode": 1, "storage_order": storage_order}
    y, indices = g.MaxPool(dynamic(g, x, dtype), **geometry, outputs=2)
    check(g, {y: np.nanmax(taps, -1), indices: places[..., 0]})


@pytest.mark.parametrize("channels", [2, 20])
def test_lp_pool_takes_nothing_from_the_padding(channels):
    x, g, geometry = noise(2, channels, 6, 7), Graph(), {"pads": [1, 0, 1, 1], "strides": [2, 2]}
    y = g.LpPool(
        g.Conv(g.input(x), np.eye(channels)[..., None, None]),
        kernel_shape=[3, 3],
        p=3,
        ceil_mode=1,
        **geometry,
    )
    check(
        g,
        {y: np.nansum(np.abs(windows(x, [3, 3], 0, **geometry, ceil_mode=1)) ** 3, -1) ** (1 / 3)},
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_float64_convolutions(rank):
    x, w, g = noise(2, 4, *[7] * rank), noise(6, 2, *[3, 2, 1][:rank]), Graph()
    geometry = {
        "strides": [2, 1, 3][:rank],
        "dilations": [2] * rank,
        "pads": [1] * rank + [2] * rank,
    }
    y = g.Conv(dynamic(g, x, "float64"), g.constant(w, "float64"), group=2, **geometry)
    check(g, {y: conv(x, w, 2, **geometry)}, ROUNDING["float64"])
    g = Graph()
    y = g.ConvTranspose(dynamic(g, x, "float64"), g.constant(w[:4], "float64"), **geometry)
    check_by_reference(g, y, tol=ROUNDING["float64"])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    # ONNX's interpreter moves a far point onto the border before a cubic's taps spread from it.
    reach = 1 if (mode, padding_mode) == ("cubic", "border") else 5
    g, grid = Graph(), np.clip(noise(2, 3, 5, 2) * reach / 3, -reach, reach)
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_by_reference(g, g.GridSample(dynamic(g, noise(2, 3, 4, 6)), dynamic(g, grid), **options))


def test_grid_sample_reads_nothing_for_points_far_outside():
    g, grid = Graph(), np.reshape([np.inf, 0, -1e30, 0, np.nan, 0], (1, 1, 3, 2))
    x = np.array([[[[np.nan, np.inf], [1, 2]]]])
    check(g, {g.GridSample(g.input(x[:, :, 1:]), g.input(grid)): [[[[0, 0, np.nan]]]]})


def test_deform_conv():
    g = Graph()
    x, offsets, mask = noise(2, 4, 5, 6), noise(2, 2 * 6 * 2, 3, 6), noise(2, 2 * 6, 3, 6)
    options = {
        "group": 2,
        "offset_group": 2,
        "strides": [2, 1],
        "dilations": [1, 2],
        "pads": [1] * 4,
    }
    operands = dynamic(g, x), noise(6, 2, 3, 2), dynamic(g, offsets), noise(6), dynamic(g, mask)
    check_by_reference(g, g.DeformConv(*operands, **options))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("grid", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, sampling_ratio, grid):
    regions = np.array([[1.3, 2.1, 9.2, 11.7], [-7, -9, 30, 8], [4, 4, 4, 4], [50, 50, 60, 70]])
    g, options = Graph(), {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    options |= {"sampling_ratio": sampling_ratio, "coordinate_transformation_mode": grid}
    operands = dynamic(g, noise(2, 5, 7, 8)), dynamic(g, regions), dynamic(g, [1, 0, 1, 0])
    check_by_reference(g, g.RoiAlign(*operands, mode=mode, **options))


@pytest.mark.parametrize(
    ("corner", "image", "error"),
    [(1e30, 0, ValueError), (np.nan, 0, ValueError), (1, 1, IndexError)],
)
def test_roi_align_refuses_regions_that_make_no_sense(corner, image, error):
    g = Graph()
    y = g.RoiAlign(g.input(noise(1, 1, 4, 4)), g.input([[0.0, 0, corner, 1]]), g.input([image]))
    with raises(error, "RoiAlign"):
        load(g.model(y)).run(g.feeds)


def test_max_roi_pool():
    x, g = noise(2, 3, 6, 6), Graph()
    regions = np.array([[1.0, 1, 0, 8, 6], [0, 20, 20, 30, 30]])
    y = g.MaxRoiPool(g.input(x), g.input(regions), pooled_shape=[2, 2], spatial_scale=0.5)
    inside = x[1, :, :4, 1:5].reshape(3, 2, 2, 2, 2).max((2, 4))
    check(g, {y: [inside, 0 * inside]})


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize(("most", "overlap"), [(2**63 - 1, 0.6), (3, 0.1), (0, 0.5)])
def test_non_max_suppression(center_point_box, most, overlap):
    g, boxes, scores = Graph(), np.abs(noise(2, 120, 4)), np.round(noise(2, 2, 120), 1)
    limits = np.array([most]), np.array([overlap]), np.array([-1.0])
    y = g.NonMaxSuppression(
        dynamic(g, boxes), dynamic(g, scores), *limits, center_point_box=center_point_box
    )
    check_by_reference(g, y)


def test_col2im():
    g, geometry = Graph(), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    operands = dynamic(g, noise(2, 3 * 6, 4 * 5)), np.array([6, 6]), np.array([3, 2])
    check_by_reference(g, g.Col2Im(*operands, **geometry))


@pytest.mark.parametrize("dtype", ["int32", "uint64"])
@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 1.5), (3.0, -1.0)])
def test_gemm_scales_integers(dtype, alpha, beta):
    g, a = Graph(), np.arange(1, 10).reshape(3, 3)
    y = g.Gemm(*[g.input(a, dtype)] * 3, alpha=alpha, beta=beta)
    check(g, {y: np.trunc(alpha * a @ a + beta * a)})


def test_softmax_before_opset_13_flattens_an_input_of_unknown_rank():
    x = noise(2, 3, 4)
    model = load(parse("(float[] x) => (float[] y) { y = Softmax<axis=-2>(x) }", opset=11))
    assert_close(model.run({"x": tensor(x)})["y"], softmax(x.reshape(2, 12)).reshape(x.shape))


def test_resize_before_opset_11():
    x, g = rounded([[[[1, 2, 3, 4], [5, 6, 7, 8]]]]), Graph(10)
    expected = {
        g.Resize(g.input(x), np.array([1, 1, 0.6, 0.6])): [[[[1, 3]]]],
        g.Resize(g.input(x), np.array([1, 1, 1, 1.5])): x[..., [0, 0, 1, 2, 2, 3]],
        g.Resize(g.input(x[..., :2]), np.array([1.0, 1, 1, 2]), mode="linear"): (
            [[[[1, 1.5, 2, 2], [5, 5.5, 6, 6]]]]
        ),
    }
    check(g, expected)


def test_a_loss_ignores_a_label_even_where_the_score_is_infinite():
    g, scores, labels = Graph(), np.array([[-np.inf, -1.0], [-2, -3]]), np.array([-100, 1])
    y = g.NegativeLogLikelihoodLoss(g.input(scores), g.input(labels), ignore_index=-100)
    check(g, {y: 3})
    g = Graph()
    with pytest.raises(IndexError):
        load(g.model(g.SoftmaxCrossEntropyLoss(g.input(scores), g.input(labels // 100)))).run(
            g.feeds
        )

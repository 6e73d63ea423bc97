"""Hard cases: large means, masks, infinities, NaN and division by zero."""

import numpy as np
from hard_cases import LARGE_MEAN, case, check_case, each_case
from helpers import EXACT, FLOAT_MIN, noise_source, rounded
from numpy import inf, nan
from reference import conv, normalize, relu, softmax


def norm_numerics():
    noise = noise_source(3)
    graph = "(float[N,768] x) => (float[N,768] y) { y = LayerNormalization(x, g) }"
    weights = {"g": np.ones(768)}
    x = rounded(4000 + noise(4, 768))
    yield case(
        "layer_norm_survives_a_large_mean",
        graph,
        ({"x": x}, [normalize(x)]),
        weights=weights,
        tol=LARGE_MEAN,
    )
    # One rounding step in the mean is magnified to 0.08 here; the point is to avoid NaN.
    yield case(
        "layer_norm_of_constant_rows_is_not_nan",
        graph,
        ({"x": np.arange(3000, 3032)[:, None] + np.zeros(768)}, [np.zeros((32, 768))]),
        weights=weights,
        tol=(0.0, 0.2),
    )
    x, skip = noise(1, 4, 768), np.full((1, 4, 768), 4000.0)
    yield case(
        "residual_layer_norm_survives_a_large_mean",
        """(float[1,4,768] x, float[1,4,768] skip) => (float[1,4,768] y) {
            s = Add(x, skip)  y = LayerNormalization(s, g, b) }""",
        ({"x": x, "skip": skip}, [normalize(x + skip)]),
        weights={**weights, "b": np.zeros(768)},
        tol=LARGE_MEAN,
    )
    x = rounded(4000 + noise(2, 4, 5, 5))
    yield case(
        "group_and_instance_norm_survive_a_large_mean",
        """(float[2,4,5,5] x) => (float[2,4,5,5] y, float[2,4,5,5] z) {
            y = GroupNormalization<num_groups=2>(x, g, b)  z = InstanceNormalization(x, g, b) }""",
        ({"x": x}, [normalize(x.reshape(2, 2, 50)).reshape(x.shape), normalize(x, (2, 3))]),
        weights={"g": np.ones(4), "b": np.zeros(4)},
        opset=21,
        tol=LARGE_MEAN,
    )


def softmax_and_attention():
    one_hot = np.eye(1001)[[1000, 0, 500]]
    yield case(
        "softmax_handles_infinite_and_extreme_scores",
        "(float[N,K] x) => (float[N,K] y) { y = Softmax(x) }",
        ({"x": [[-inf, 0], [-inf, -inf], [1e4, 1e4]]}, [[[0, 1], [nan, nan], [0.5, 0.5]]]),
        ({"x": [[FLOAT_MIN, FLOAT_MIN], [FLOAT_MIN, -FLOAT_MIN]]}, [[[0.5, 0.5], [0, 1]]]),
        ({"x": np.where(one_hot, 0, -inf)}, [one_hot]),
        tol=(1e-5, 1e-30),
    )
    noise = noise_source(4)
    x = noise(2, 3, 4)
    graph = """(float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z) {
        y = Softmax(x)  z = Softmax<axis=1>(x) }"""
    flat = softmax(x.reshape(2, 12)).reshape(x.shape)
    yield case("softmax_11_flattens_from_axis_1", graph, ({"x": x}, [flat, flat]), opset=11)
    yield case("softmax_13_uses_one_axis", graph, ({"x": x}, [softmax(x), softmax(x, 1)]), opset=13)

    q, k, v = noise(2, 2, 4, 16), noise(2, 2, 6, 16), noise(2, 2, 6, 16)
    scores = q @ k.swapaxes(2, 3) / 4

    def attention(name, tail, mask, p):
        graph = f"""(float[2,2,4,16] q, float[2,2,6,16] k, float[2,2,6,16] v,
                     float{list(mask.shape)} mask) => (float[2,2,4,16] y) <float scale = {{0.5}}> {{
            kt = Transpose<perm=[0,1,3,2]>(k)  qs = Mul(q, scale)  ks = Mul(kt, scale)
            s = MatMul(qs, ks)  masked = Add(s, mask)  p = Softmax<axis=-1>(masked)  {tail} }}"""
        return case(name, graph, ({"q": q, "k": k, "v": v, "mask": mask}, [p @ v]))

    plain = "y = MatMul(p, v)"
    guarded = """zero = Constant<value = float {0}>()
        bad = IsNaN(p)  safe = Where(bad, zero, p)  y = MatMul(safe, v)"""
    keep = np.reshape([[0, 1, 0, 1, 0, 1], [1, 1, 0, 0, 1, 0]], (2, 1, 1, 6))
    mask = np.where(keep, 0, -1e4)
    yield attention("attention_honours_holes_in_the_mask", plain, mask, softmax(scores + mask))
    keep = np.broadcast_to(keep, (2, 1, 4, 6)).copy()
    keep[1, 0, 2] = 0
    mask = np.where(keep, 0, -inf)
    p = softmax(scores + mask)
    yield attention("attention_row_masked_by_infinity_is_nan", plain, mask, p)
    yield attention("attention_with_a_nan_guard_zeroes_that_row", guarded, mask, np.nan_to_num(p))
    mask = np.where(keep, 0, FLOAT_MIN)
    p = softmax(scores + mask)
    yield attention("attention_row_masked_by_lowest_float_is_uniform", guarded, mask, p)


def special_values():
    noise = noise_source(6)
    # Row i has its NaN in column i, so every vector lane and every tail position is visited.
    squares = [np.where(np.eye(n), nan, noise(n, n)) for n in (1, 2, 3, 7, 8, 9, 16, 17, 33, 67)]
    yield case(
        "reduce_max_and_min_keep_nan_at_any_position",
        """(float[N,N] x) => (float[N] y, float[N] z) {
            y = ReduceMax<axes=[1], keepdims=0>(x)  z = ReduceMin<axes=[1], keepdims=0>(x) }""",
        *[({"x": x}, [x.max(1), x.min(1)]) for x in squares],
        tol=EXACT,
    )
    pairs = [(x, x[::-1]) for x in squares]
    yield case(
        "max_and_min_keep_nan_from_either_operand",
        """(float[N,N] a, float[N,N] b) => (float[N,N] y, float[N,N] z) {
            y = Max(a, b)  z = Min(a, b) }""",
        *[({"a": a, "b": b}, [np.maximum(a, b), np.minimum(a, b)]) for a, b in pairs],
        tol=EXACT,
    )
    yield case(
        "relu_and_clip_keep_nan",
        "(float[N,N] x) => (float[N,N] y, float[N,N] z) { y = Relu(x)  z = Clip(x, low, high) }",
        *[({"x": x}, [relu(x), np.clip(x, -1, 1)]) for x in squares],
        weights={"low": -1, "high": 1},
        tol=EXACT,
    )
    x, w = noise(1, 16, 5, 5), noise(16, 16, 1, 1) / 4
    x[0, 3, 2, 4] = nan
    yield case(
        "relu_after_conv_keeps_nan",
        "(float[1,16,5,5] x) => (float[1,16,5,5] y) { c = Conv(x, w)  y = Relu(c) }",
        ({"x": x}, [relu(conv(x, w))]),
        weights={"w": w},
    )
    x = np.full((64, 64), 1 + 2**-12)
    yield case(
        "float32_matmul_keeps_float32_precision",
        "(float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }",
        ({"x": x}, [x]),
        weights={"w": np.eye(64)},
        tol=EXACT,
    )
    yield case(
        "integer_division_truncates_and_rejects_zero",
        "(int64[3] a, int64[3] b) => (int64[3] y) { y = Div(a, b) }",
        ({"a": [7, -7, 7], "b": [2, 0, 1]}, ValueError),
        ({"a": [7, -7, 7], "b": [2, 2, -2]}, [[3, -3, -3]]),
        tol=EXACT,
    )
    yield case(
        "folding_an_integer_division_by_zero_is_an_error",
        """(int32[1] x) => (int32[1] y) <int32[1] one = {1}, int32[1] zero = {0}> {
            d = Div(one, zero)  y = Add(x, d) }""",
        ({"x": [1]}, ValueError),
    )


@each_case(norm_numerics, softmax_and_attention, special_values)
def test_hard_case(case, optimize):
    check_case(case, optimize)

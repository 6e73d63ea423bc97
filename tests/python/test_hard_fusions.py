"""Hard cases: graphs that tempt a rewrite to fire where it would change the answer."""

import numpy as np
from hard_cases import case, check_case, each_case
from helpers import EXACT, noise_source
from numpy import inf
from reference import gelu, normalize, relu, sigmoid, tanh_gelu


def exposed_inner_values():
    noise = noise_source(1)
    x = noise(3, 19)
    yield case(
        "sigmoid_inside_silu_stays_an_output",
        "(float[3,19] x) => (float[3,19] s, float[3,19] y) { s = Sigmoid(x)  y = Mul(x, s) }",
        ({"x": x}, [sigmoid(x), x * sigmoid(x)]),
    )
    w, b = noise(19, 5), noise(5)
    yield case(
        "matmul_before_bias_and_relu_stays_an_output",
        """(float[3,19] x) => (float[3,5] m, float[3,5] y) {
            m = MatMul(x, w)  a = Add(m, b)  y = Relu(a) }""",
        ({"x": x}, [x @ w, relu(x @ w + b)]),
        weights={"w": w, "b": b},
    )
    r = noise(4, 3, 5)
    yield case(
        "residual_add_may_broadcast_the_matmul_result",
        "(float[3,19] x, float[4,3,5] r) => (float[4,3,5] y) { m = MatMul(x, w)  y = Add(m, r) }",
        ({"x": x, "r": r}, [x @ w + r]),
        weights={"w": w},
    )


def batch_norm_folding():
    graph = """(float[1,1,1,1] x %s) => (float[1,1,1,1] y, float[1,1,1,1] z)
        <float[1] s1 = {3}, float[1] b1 = {1}, float[1] m1 = {0}, float[1] v1 = {0.75},
         float[1] s2 = {-1}, float[1] b2 = {0}, float[1] m2 = {1}, float[1] v2 = {3.75}> {
        %s
        c = Conv(x, w)  y = BatchNormalization<epsilon=0.25>(c, s1, b1, m1, v1)
        d = Conv(x, w)  z = BatchNormalization<epsilon=0.25>(d, s2, b2, m2, v2) }"""
    one = np.ones((1, 1, 1, 1))
    run = ({"x": one}, [7 * one, -0.5 * one])
    yield case(
        "batch_norm_folding_leaves_a_shared_initializer_intact",
        graph % ("", ""),
        run,
        weights={"w": 2 * one},
    )
    yield case(
        "batch_norm_folding_leaves_a_shared_constant_node_intact",
        graph % ("", "w = Constant<value = float[1,1,1,1] {2}>()"),
        run,
    )
    yield case(
        "initializer_listed_as_an_input_can_be_overridden",
        graph % (", float[1,1,1,1] w", ""),
        run,
        ({"x": one, "w": 5 * one}, [16 * one, -2 * one]),
        run,
        weights={"w": 2 * one},
    )


def layer_norm_lookalikes():
    noise = noise_source(2)
    x, g, b = noise(3, 3, 3), noise(3), noise(3)

    def lookalike(name, reduce, y, gamma=g, power=2):
        graph = f"""(float[3,3,3] x) => (float[3,3,3] y) {{
            mean = ReduceMean{reduce}(x)  d = Sub(x, mean)  p = Pow(d, power)
            var = ReduceMean{reduce}(p)  padded = Add(var, eps)  std = Sqrt(padded)
            n = Div(d, std)  scaled = Mul(n, g)  y = Add(scaled, b) }}"""
        weights = {"power": power, "eps": 1e-5, "g": gamma, "b": b}
        return case(name, graph, ({"x": x}, [y * gamma + b]), weights=weights)

    yield lookalike("layer_norm_pattern_honours_a_middle_axis", "<axes=[1]>", normalize(x, 1))
    yield lookalike("layer_norm_pattern_without_axes_reduces_everything", "", normalize(x, None))
    d = x - x.mean(-1)
    y = d / np.sqrt((d**2).mean(-1) + 1e-5)
    yield lookalike("layer_norm_pattern_honours_keepdims_0", "<axes=[-1], keepdims=0>", y)
    y = normalize(x)
    yield lookalike("layer_norm_pattern_broadcasts_a_column_scale", "<axes=[-1]>", y, noise(3, 1))
    yield lookalike("layer_norm_pattern_broadcasts_a_single_scale", "<axes=[-1]>", y, noise(1))
    d = x - x.mean(-1, keepdims=True)
    y = d / np.sqrt((d**4).mean(-1, keepdims=True) + 1e-5)
    yield lookalike("layer_norm_pattern_honours_the_exponent", "<axes=[-1]>", y, power=4)


def gelu_forms():
    yield case(
        "erf_saturates_to_exactly_one",
        "(float[6] x) => (float[6] y) { y = Erf(x) }",
        ({"x": [-inf, -1e30, -10, 10, 1e30, inf]}, [[-1, -1, -1, 1, 1, 1]]),
        tol=EXACT,
    )
    x = np.arange(-24, 25) / 4
    yield case(
        "exact_and_tanh_gelu_stay_distinct",
        """(float[49] x) => (float[49] y, float[49] z) {
            y = Gelu(x)  z = Gelu<approximate="tanh">(x) }""",
        ({"x": x}, [gelu(x), tanh_gelu(x)]),
        opset=20,
    )
    yield case(
        "gelu_pattern_honours_its_divisor",
        """(float[49] x) => (float[49] y) {
            d = Div(x, divisor)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }""",
        ({"x": x}, [gelu(x, 1.42)]),
        weights={"divisor": 1.42, "one": 1, "half": 0.5},
    )


@each_case(exposed_inner_values, batch_norm_folding, layer_norm_lookalikes, gelu_forms)
def test_hard_case(case, optimize):
    check_case(case, optimize)

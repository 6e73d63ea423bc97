"""Hard cases: empty and changing shapes, extreme indices, and outputs that share a value."""

import numpy as np
from hard_cases import case, check_case, each_case
from helpers import EXACT, INT64_MAX, INT64_MIN, noise_source
from reference import relu


def shapes_and_indices():
    yield case(
        "merged_reshapes_keep_allowzero",
        """(float[0,4,3] x) => (float[?,?,?] y) <int64[3] a = {2,6,-1}, int64[3] b = {0,0,5}> {
            r = Reshape(x, a)  y = Reshape<allowzero=1>(r, b) }""",
        ({"x": np.zeros((0, 4, 3))}, [np.zeros((0, 0, 5))]),
        tol=EXACT,
    )
    graph = "(float[?,?] x, int64[2] s) => (float[?,?] y) { y = Reshape<allowzero=%d>(x, s) }"
    x = np.arange(12).reshape(2, 6)
    yield case(
        "reshape_with_allowzero_takes_zero_literally",
        graph % 1,
        ({"x": x, "s": [-1, 3]}, [x.reshape(4, 3)]),
        ({"x": x, "s": [0, -1]}, ValueError),
        ({"x": np.zeros((3, 0)), "s": [0, 7]}, [np.zeros((0, 7))]),
        tol=EXACT,
    )
    yield case(
        "reshape_copies_zero_dimensions_and_checks_the_size",
        graph % 0,
        ({"x": np.zeros((0, 1)), "s": [1, 1]}, ValueError),
        ({"x": np.zeros((3, 0)), "s": [0, 7]}, ValueError),
        ({"x": x, "s": [5, -1]}, ValueError),
        ({"x": x, "s": [0, -1]}, [x]),
        tol=EXACT,
    )
    graph = """(float[5] x, int64[1] start, int64[1] end, int64[1] step) => (float[?] y)
        <int64[1] axis = {0}> { y = Slice(x, start, end, axis, step) }"""

    def sliced(start, end, step, y):
        return {"x": np.arange(5), "start": [start], "end": [end], "step": [step]}, [y]

    yield case(
        "backward_slice_clamps_its_end",
        graph,
        sliced(-1, INT64_MIN, -1, [4, 3, 2, 1, 0]),
        sliced(4, 0, -3, [4, 1]),
        sliced(-1, INT64_MAX, -1, []),
        tol=EXACT,
    )
    yield case(
        "huge_slice_steps_do_not_overflow",
        graph,
        sliced(0, INT64_MAX, INT64_MAX, [0]),
        sliced(4, INT64_MIN, INT64_MIN, [4]),
        tol=EXACT,
    )
    data = [10, 20, 30]
    yield case(
        "gather_accepts_negative_indices_and_rejects_those_out_of_range",
        "(float[3] x, int64[K] i) => (float[K] y) { y = Gather(x, i) }",
        *[({"x": data, "i": [0, i]}, IndexError) for i in (3, -4, 2**32)],
        ({"x": data, "i": [-1, -3]}, [[30, 10]]),
        tol=EXACT,
    )
    yield case(
        "gather_rejects_a_constant_index_out_of_range",
        "(float[3] x) => (float[2] y) <int32[2] i = {-1, 3}> { y = Gather(x, i) }",
        ({"x": data}, IndexError),
    )


def empty_matrices():
    yield case(
        "matmul_accepts_empty_operands",
        "(float[?,?,?] a, float[?,?,?] b) => (float[?,?,?] y) { y = MatMul(a, b) }",
        ({"a": np.ones((1, 0, 4)), "b": np.ones((1, 4, 3))}, [np.zeros((1, 0, 3))]),
        ({"a": np.ones((0, 2, 3)), "b": np.ones((1, 3, 2))}, [np.zeros((0, 2, 2))]),
        ({"a": np.ones((1, 2, 5)), "b": np.ones((1, 5, 3))}, [np.full((1, 2, 3), 5)]),
        ({"a": np.ones((1, 2, 0)), "b": np.ones((1, 0, 3))}, [np.zeros((1, 2, 3))]),
    )
    yield case(
        "matmul_over_an_empty_inner_dimension_leaves_the_bias",
        """(float[2,K] a, float[K,3] b) => (float[2,3] y) <float[3] bias = {1,2,3}> {
            m = MatMul(a, b)  y = Add(m, bias) }""",
        ({"a": np.ones((2, 4)), "b": np.ones((4, 3))}, [[[5, 6, 7]] * 2]),
        ({"a": np.ones((2, 0)), "b": np.ones((0, 3))}, [[[1, 2, 3]] * 2]),
    )


def buffers_and_outputs():
    noise = noise_source(7)
    pairs = [(noise(m), noise(n)) for m, n in [(32, 32), (2, 1000), (1, 0), (0, 64), (32, 32)]]
    yield case(
        "unnamed_dimensions_vary_independently_between_runs",
        """(float[?] a, float[?] b) => (float[?] y, float[?] z) {
            p = Relu(a)  y = Neg(p)  q = Relu(b)  z = Neg(q) }""",
        *[({"a": a, "b": b}, [-relu(a), -relu(b)]) for a, b in pairs],
        tol=EXACT,
    )
    yield case(
        "symbolic_dimension_broadcasts_against_a_number",
        "(float[N] x) => (float[3] y) <float[3] c = {10,20,30}> { y = Add(x, c) }",
        ({"x": [1, 2, 3]}, [[11, 22, 33]]),
        ({"x": [1, 2]}, ValueError),
        ({"x": [5]}, [[15, 25, 35]]),
    )
    xs = [noise(2, 6), noise(2, 6)]
    yield case(
        "outputs_may_be_views_of_an_input",
        """(float[2,6] x) => (float[2,6] same, float[3,4] r, float[6,2] t, float[3,4] y)
            <int64[2] shape = {3,4}> {
            same = Identity(x)  r = Reshape(x, shape)  t = Transpose(x)  y = Neg(r) }""",
        *[({"x": x}, [x, x.reshape(3, 4), x.T, -x.reshape(3, 4)]) for x in xs],
        tol=EXACT,
    )
    w = noise(2, 6)
    yield case(
        "an_initializer_may_be_an_output",
        "(float[2,6] x) => (float[2,6] w, float[2,6] y) { y = Add(w, x) }",
        *[({"x": x}, [w, w + x]) for x in xs],
        weights={"w": w},
    )
    yield case(
        "one_value_may_feed_several_outputs",
        """(float[2,6] x) => (float[2,6] y, float[2,6] z) {
            r = Relu(x)  y = Identity(r)  z = Identity(r) }""",
        *[({"x": x}, [relu(x), relu(x)]) for x in xs],
        tol=EXACT,
    )


@each_case(shapes_and_indices, empty_matrices, buffers_and_outputs)
def test_hard_case(case, optimize):
    check_case(case, optimize)

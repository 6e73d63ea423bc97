"""Branches, loops, sequences and local functions, against the same programs in Python."""

import numpy as np
import onnx.parser
import pytest
import tilecast as tc
from helpers import assert_close, assert_same_bits, load, noise_source, parse, raises, reopened
from reference import relu, sigmoid

noise = noise_source(31)
W = noise(4, 4) / 2


def feeds_for(model, values):
    return {i.name: np.asarray(v, str(i.dtype)) for i, v in zip(model.inputs, values, strict=True)}


def check_program(graph, program, *calls, weights=None, opset=17):
    """Each call runs without rewrites, with them, from a file, with a state, and among others."""
    proto = parse(graph, weights, opset) if isinstance(graph, str) else graph
    model = load(proto)
    requests = [feeds_for(model, call) for call in calls]
    plain, saved, state = load(proto, optimize=False), reopened(model), model.state({})
    for call, feeds, among in zip(calls, requests, model.run_many(requests), strict=True):
        outputs = model.run(feeds)
        for results in (outputs, plain.run(feeds), model.run(feeds, state=state)):
            for actual, expected in zip(results.values(), program(*call), strict=True):
                assert_close(actual, expected)
        assert_same_bits(saved.run(feeds), outputs)
        assert_same_bits(among, outputs)
    model.plan(requests[0])


def kernels_of(model, *values):
    with tc.profile() as profile:
        model.run(feeds_for(model, values))
    return {kernel["kernel"]: kernel["calls"] for kernel in profile.report()["kernels"]}


def test_branches_may_differ_in_shape_and_rank():
    graph = """(bool c, float[N,4] x) => (float y, float z) {
        a, z = If(c) <then_branch = t () => (p, q) { p = MatMul(x, w)  q = Concat<axis=0>(x, p) },
                      else_branch = e () => (p, x) { p = ReduceSum<keepdims=0>(x) }>
        y = Relu(a) }"""

    def program(c, x):
        return (relu(x @ W), np.concatenate([x, x @ W])) if c else (relu(x.sum()), x)

    calls = [(c, noise(n, 4)) for n in (3, 1, 0) for c in (True, False)]
    check_program(graph, program, *calls, weights={"w": W})


@pytest.mark.parametrize(
    "condition",
    [
        "c = Less(i, size)",
        "n = Add(i, one)  m = Identity(size)  c = LessOrEqual(n, m)",
    ],
)
def test_a_branch_that_is_not_taken_raises_nothing(condition):
    graph = f"""(float[N] x, int64 i) => (float y, float z)
        <int64 one = {{1}}, float no = {{-1}}> {{
        size = Size(x)  {condition}
        y = If(c) <then_branch = t () => (a) {{ a = Gather(x, i) }},
                   else_branch = e () => (b) {{ b = Identity(no) }}>
        again = Less(i, one)
        z = If(again) <then_branch = t () => (a) {{ a = Gather(x, i) }},
                       else_branch = e () => (b) {{ b = Neg(no) }}> }}"""

    def program(x, i):
        return x[i] if i < len(x) else -1, x[i] if i < 1 else 1

    check_program(graph, program, *[(noise(3), i) for i in (0, 2, 7, 1)])


def test_a_condition_on_shapes_guards_shape_arithmetic():
    graph = """(float[N] x) => (int64 y) <int64 zero = {0}, int64 twelve = {12}> {
        n = Size(x)  c = Greater(n, zero)
        y = If(c) <then_branch = t () => (a) { a = Div(twelve, n) },
                   else_branch = e () => (b) { b = Identity(zero) }> }"""
    check_program(graph, lambda x: [12 // len(x) if len(x) else 0], (noise(5),), (noise(0),))


def test_only_the_chosen_branch_runs():
    graph = """(float[2,4] x) => (float[2,4] y) <float zero = {0}> {
        s = ReduceMax<keepdims=0>(x)  c = Greater(s, zero)
        y = If(c) <then_branch = t () => (a) { a = MatMul(x, w) },
                   else_branch = e () => (b) { b = Softmax(x) }> }"""
    model = load(parse(graph, {"w": W}))
    assert {"matmul", "softmax"} & kernels_of(model, np.ones((2, 4))).keys() == {"matmul"}
    assert {"matmul", "softmax"} & kernels_of(model, -np.ones((2, 4))).keys() == {"softmax"}


def test_layers_follow_a_value_whose_rank_a_branch_decides():
    graph = """(float[N,4,L,M] x) => (float y, float z) <int64[1] last = {-1}, int64[1] one = {1}> {
        s = Shape<start=3>(x)  c = Equal(s, one)
        a = If(c) <then_branch = t () => (p) { p = Squeeze(x, last) },
                   else_branch = e () => (q) { q = Identity(x) }>
        y = BatchNormalization<epsilon=0.0>(a, g, b, b, v)  z = GlobalAveragePool(a) }"""
    g, b = noise(4), noise(4)

    def program(x):
        a = x.squeeze(-1) if x.shape[-1] == 1 else x
        y = (
            (np.moveaxis(a, 1, -1) - b) * g / 2 + b,
            a.mean(tuple(range(2, a.ndim)), keepdims=True),
        )
        return np.moveaxis(y[0], -1, 1), y[1]

    calls = (noise(2, 4, 3, 1),), (noise(2, 4, 4, 4),)
    check_program(graph, program, *calls, weights={"g": g, "b": b, "v": np.full(4, 4)})


def test_a_loop_ends_by_its_count_or_its_condition():
    graph = """(int64 n, bool go, float[K] x) => (float[K] y, float[?,K] all, int64[?] steps) {
        y, all, steps = Loop(n, go, x) <body = b (i, c, v) => (more, next, v, i) {
            next = Mul(v, half)  m = ReduceMax<keepdims=0>(next)  more = Greater(m, half) }> }"""

    def program(n, go, x):
        seen = []
        while go and len(seen) < n:
            seen.append(x)
            x = x / 2
            go = x.max() > 0.5
        return x, np.reshape(seen, (len(seen), len(x))), np.arange(len(seen))

    x = np.array([9.0, 1, -3])
    calls = (2, True, x), (99, True, x), (0, True, x), (5, False, x), (99, True, x[:1] * 8)
    check_program(graph, program, *calls, weights={"half": 0.5})


def test_carried_values_may_swap_grow_and_stay():
    graph = """(int64 n, float[1] x, float[1] z)
        => (float[?] a, float[?] b, float[1] c, float[1] d) {
        a, b, c, d = Loop(n, "", x, z, x, z) <body = b (i, go, p, q, r, s) => (go, q, both, r, k) {
            both = Concat<axis=0>(p, q)  k = Constant<value = float[1] {7}>() }> }"""

    def program(n, x, z):
        p, q = x, z
        for _ in range(n):
            p, q = q, np.concatenate([p, q])
        return p, q, x, [7] if n else z

    check_program(graph, program, *[(n, noise(1), noise(1)) for n in (0, 1, 6)])


def test_a_carried_value_may_change_its_rank():
    graph = """(int64 n, float[2] x) => (float y) <int64[1] front = {0}> {
        y = Loop(n, "", x) <body = b (i, go, v) => (go, u) { u = Unsqueeze(v, front) }> }"""
    check_program(graph, lambda n, x: [x[(None,) * n]], *[(n, noise(2)) for n in (3, 0)])


def test_loops_and_branches_nest():
    graph = """(int64 n, bool skip, float[2,4] x) => (float[2,4] y)
        <int64 two = {2}, int64 zero = {0}> {
        y = If(skip) <then_branch = t () => (s) { s = Identity(x) }, else_branch = e () => (r) {
          r = Loop(n, "", x) <body = outer (i, go, v) => (go, next) {
            rest = Mod(i, two)  even = Equal(rest, zero)
            next = If(even) <
              then_branch = t () => (a) {
                a = Loop(i, "", v) <body = inner (j, on, u) => (on, s) {
                  m = MatMul(u, w)  t = Add(m, x)  s = Sigmoid(t) }> },
              else_branch = e () => (b) { b = Sub(x, v) }> }> }> }"""

    def program(n, skip, x):
        v = x
        for i in range(0 if skip else n):
            for _ in range(0 if i % 2 else i):
                v = sigmoid(v @ W + x)
            v = x - v if i % 2 else v
        return [v]

    calls = [(n, skip, noise(2, 4)) for n in (5, 0, 2) for skip in (False, True)]
    check_program(graph, program, *calls, weights={"w": W})


def test_what_no_iteration_changes_is_computed_once():
    graph = """(float[2,4] x) => (float[2,4] y) <int64 n = {9}> {
        y = Loop(n, "", x) <body = b (i, go, v) => (go, u) { m = MatMul(x, w)  u = Add(m, v) }> }"""
    check_program(graph, lambda x: [x + 9 * x @ W], (noise(2, 4),), weights={"w": W})
    assert kernels_of(load(parse(graph, {"w": W})), noise(2, 4))["matmul"] == 1


def test_an_error_in_a_loop_names_its_node_and_leaves_the_model_working():
    graph = """(int64 n, float[3] x) => (float[?] y) {
        y = Loop(n, "") <body = b (i, go) => (go, picked) { picked = Gather(x, i) }> }"""
    model, x = load(parse(graph)), noise(3)
    with raises(IndexError, "picked"):
        model.run(feeds_for(model, (4, x)))
    assert_close(model.run(feeds_for(model, (3, x)))["y"], x)


def test_a_loop_output_must_keep_its_shape():
    graph = """(int64 n) => (int64[?,?] y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(n, "") <body = b (i, go) => (go, r) { r = Range(zero, i, one) }> }"""
    with raises(ValueError, "Loop", "one shape"):
        load(parse(graph)).run({"n": np.array(3)})


def test_scan_honours_its_axes_and_directions():
    graph = """(float[2] s, float[2,T] a, float[U,2] b) => (float[2] last, float[2,T] y) {
        last, y = Scan(s, a, b) <num_scan_inputs=2, scan_input_axes=[1,0],
            scan_input_directions=[1,0], scan_output_axes=[-1], scan_output_directions=[1],
            body = f (v, p, q) => (u, u) { m = Mul(v, p)  u = Add(m, q) }> }"""

    def program(s, a, b):
        seen = [s := s * p + q for p, q in zip(a.T[::-1], b, strict=True)]
        return s, np.reshape(seen[::-1], (-1, 2)).T

    check_program(graph, program, *[(noise(2), noise(2, t), noise(t, 2)) for t in (5, 1, 0)])
    model = load(parse(graph))
    with raises(ValueError, "Scan", "differ in length"):
        model.run(feeds_for(model, (noise(2), noise(2, 3), noise(4, 2))))


@pytest.mark.parametrize("position", ["", ", zero"], ids=["appended", "prepended"])
def test_a_loop_builds_a_sequence(position):
    graph = f"""(float[2,T] x, int64[K] sizes) => (float[2,?] y, int64 n, float[2,?] final)
        <int64 zero = {{0}}, int64 end = {{-1}}> {{
        pieces = SplitToSequence<axis=1>(x, sizes)  k = SequenceLength(pieces)
        none = SequenceEmpty()
        made = Loop(k, "", none) <body = b (i, go, list) => (go, longer) {{
            p = SequenceAt(pieces, i)  twice = Concat<axis=1>(p, p)
            longer = SequenceInsert(list, twice{position}) }}>
        y = ConcatFromSequence<axis=1>(made)  n = SequenceLength(made)
        final = SequenceAt(made, end) }}"""

    def program(x, sizes):
        made = [np.tile(p, 2) for p in np.split(x, np.cumsum(sizes)[:-1], 1)]
        made = made[::-1] if position else made
        return np.concatenate(made, 1), len(made), made[-1]

    check_program(graph, program, (noise(2, 6), [1, 0, 3, 2]), (noise(2, 3), [3]))


def test_sequence_positions_may_come_from_data():
    graph = """(float[N,3] x, int64 i, int64 j) => (float[3,?] y) {
        rows = SplitToSequence<keepdims=0>(x)  taken = SequenceAt(rows, i)
        fewer = SequenceErase(rows, i)  moved = SequenceInsert(fewer, taken, j)
        all = SequenceMap(moved, taken) <body = b (a, t) => (r) { r = Mul(a, t) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all) }"""

    def program(x, i, j):
        rows = list(x)
        rows.insert(j, rows.pop(i))
        return [np.stack(rows, 1) * x[i][:, None]]

    check_program(graph, program, *[(noise(4, 3), i, j) for i, j in [(0, 3), (-1, 0), (2, -2)]])
    model = load(parse(graph))
    for positions in [(4, 0), (0, 4), (0, -4)]:
        with pytest.raises(IndexError):
            model.run(feeds_for(model, (noise(4, 3), *positions)))


def with_functions(graph, *functions):
    opsets = 'opset_import: ["": 17, "own": 1]'
    text = "".join(f'\n<domain: "own", {opsets}> {function}' for function in functions)
    return onnx.parser.parse_model(f"<ir_version: 10, {opsets}> test {graph}{text}")


def test_functions_take_attributes_defaults_and_optional_inputs():
    model = with_functions(
        """(float[N] x) => (float[N] y, float[N] z, float[N] u) <float low = {0}> {
            y = own.Leak<slope=0.5>(x)  z = own.Leak(x, low)  u = own.Twice<each=2.0>(x) }""",
        """Leak <slope: float = 0.25> (x, low) => (y) {
            t = LeakyRelu<alpha: float = @slope>(x)  y = Clip(t, low) }""",
        """Twice <each> (x) => (y) {
            n = Constant<value_int=2>()
            y = Loop(n, "", x) <body = b (i, go, v) => (go, t) {
                t = own.Leak<slope: float = @each>(v) }> }""",
    )

    def program(x):
        return np.where(x < 0, x / 2, x), relu(x), np.where(x < 0, x * 4, x)

    check_program(model, program, (noise(9),))


def test_what_a_function_or_a_body_lacks_is_named():
    model = with_functions(
        """(bool c, float[2] x) => (float[2] y) {
            y = If(c) <then_branch = t () => (a) { a = own.F(x) },
                       else_branch = e () => (b) { b = Quux(x) }> }""",
        "F (x) => (y) { y = Frobnicate(x) }",
    )
    with raises(NotImplementedError, "Frobnicate", "a/y", "Quux"):
        load(model)


def test_a_function_may_not_call_itself():
    graph = "(float[2] x) => (float[2] y) { y = own.F(x) }"
    with raises(NotImplementedError, "100 deep"):
        load(with_functions(graph, "F (x) => (y) { y = own.F(x) }"))


def test_functions_may_not_expand_without_bound():
    calls = [f"F{i} (x) => (y) {{ t = own.F{i + 1}(x)  y = own.F{i + 1}(t) }}" for i in range(60)]
    graph = "(float[2] x) => (float[2] y) { y = own.F0(x) }"
    with raises(NotImplementedError, "1000000 nodes"):
        load(with_functions(graph, *calls, "F60 (x) => (y) { y = Identity(x) }"))

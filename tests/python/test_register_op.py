"""DSL operators in ONNX models."""

import contextlib

import numpy as np
import pytest
import tilecast as tc
from dsl_cases import CASES, inputs_for, layer_norm
from helpers import assert_close, assert_same_bits, load, parse, raises, reopened
from tilecast import dsl


@contextlib.contextmanager
def registered(definition):
    tc.register_op("com.example", "Mine", definition)
    try:
        yield
    finally:
        tc.unregister_op("com.example", "Mine")


def kernels(model, feeds):
    return [step["kernel"] for step in model.plan(feeds)["steps"]]


@pytest.mark.parametrize("case", CASES)
def test_operators_run_and_are_saved_as_formulas(case, rng):
    inputs, y, reference = case("n", "d")
    op = dsl.build(inputs, y)
    kind = "float16" if y.dtype == np.float16 else "float"
    ports = ", ".join(f"{kind}[{','.join('?' * x.ndim)}] {x.name}" for x in inputs)
    names = [x.name for x in inputs]
    graph = f"({ports}) => ({kind}[?,?] y) {{ y = com.example.Mine({', '.join(names)}) }}"
    with registered(op):
        models = [load(parse(graph), optimize=optimize) for optimize in (False, True)]
    saved = reopened(models[1])
    for n, d in [(3, 17), (70, 64)]:
        feeds = dict(zip(names, inputs_for(op, rng, n=n, d=d), strict=True))
        expected = reference(*(x.astype(np.float64) for x in feeds.values()))
        for model in models:
            assert_close(model.run(feeds)["y"], expected, (4e-3 if "16" in kind else 2e-5,) * 2)
        assert_same_bits(saved.run(feeds), models[1].run(feeds))
    with raises(NotImplementedError, "com.example.Mine"):
        load(parse(graph))


@pytest.mark.cpu_only
def test_an_operator_fuses_and_is_profiled(rng):
    def shrink(x, bias=None, *, by, axes=()):
        assert bias is None and axes == [1, 2]
        return dsl.compute(x.shape, lambda *at: x[at] - dsl.clip(x[at], -by, by))

    w = rng.standard_normal((30, 40))
    graph = """(float[n, 30] x) => (float[n, 40] y) { p = MatMul(x, w)
        [mine] s = com.example.Mine <by = 0.5, axes = [1, 2]> (p, "")  y = Neg(s) }"""
    with registered(shrink):
        model = load(parse(graph, {"w": w}))
    feeds = {"x": rng.standard_normal((9, 30)).astype(np.float32)}
    p = feeds["x"] @ w
    with tc.profile() as profile:
        assert_close(model.run(feeds)["y"], np.clip(p, -0.5, 0.5) - p)
    assert kernels(model, feeds) == ["matmul"] and "matmul" in profile.table()
    assert "mine" in str(model.plan(feeds))


@pytest.mark.cpu_only
def test_schedules_and_several_outputs_survive_a_file(rng):
    def extremes(x):
        k = dsl.reduce_axis(x.shape[1])
        low = dsl.compute(x.shape[0], lambda i: dsl.min(x[i, k] * 2, k))
        high = dsl.compute(x.shape[0], lambda i: dsl.max(x[i, k] * 2, k))
        s = dsl.Schedule(low)
        s.parallel(s.split(low.axes[0], 8)[0])
        return low, high, s

    graph = "(float[n, d] x) => (float[n] a, float[n] b) { a, b = com.example.Mine(x) }"
    with registered(extremes):
        model = reopened(load(parse(graph)))
    x = rng.standard_normal((50, 33)).astype(np.float32)
    out = model.run({"x": x})
    assert_close(out["a"], 2 * x.min(1))
    assert_close(out["b"], 2 * x.max(1))
    assert 7 in [step["tasks"] for step in model.plan({"x": x})["steps"]]


def test_sizes_that_only_a_run_can_check():
    def total(a, b):
        return dsl.compute(a.shape, lambda i: a[i] + b[i])

    graph = "(float[n] a, float[n] b) => (float[n] y) { [mine] y = com.example.Mine(a, b) }"
    ones = np.ones(4, np.float32)
    with registered(total):
        model = load(parse(graph))
    with raises(IndexError, "mine", "b[i]"):
        model.run({"a": ones, "b": ones[:1]})
    assert model.run({"a": ones, "b": ones})["y"].tolist() == [2] * 4

    a, b = dsl.placeholder("n", name="a"), dsl.placeholder("n", name="b")
    with registered(dsl.build([a, b], total(a, b))):
        model = load(parse(graph))
    with raises(ValueError, "mine", '"b"'):
        model.run({"a": ones, "b": ones[:1]})


def test_choices_between_inputs_whose_sizes_are_not_proved_equal(rng):
    def larger(a, b):
        return dsl.compute(a.shape, lambda i: dsl.where(a[i] > 0, a[i], b[i]))

    def delayed(a, b):
        return dsl.compute(a.shape, lambda i: dsl.where(i > 0, b[i - 1], a[i]))

    graph = "(float[n] a, float[n] b) => (float[n] y) { [mine] y = com.example.Mine(a, b) }"
    a, b = rng.standard_normal((2, 40)).astype(np.float32)
    for definition, expected in [(larger, np.where(a > 0, a, b)), (delayed, [a[0], *b[:-1]])]:
        with registered(definition):
            model = load(parse(graph))
        np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], expected)
        with raises(IndexError, "mine"):
            model.run({"a": a, "b": b[:20]})
        if definition is larger:
            assert kernels(model, {"a": a, "b": b}) == ["elementwise"]


def test_a_table_is_saved_once(rng, tmp_path):
    table = rng.standard_normal((4, 256), np.float32)

    def look_up(x):
        rows = dsl.constant(table)
        return dsl.compute(x.shape, lambda i, j: rows[i, x[i, j]] + rows[0, x[i, j]])

    graph = "(uint8[4, 500] x) => (float[4, 500] y) { y = com.example.Mine(x) }"
    with registered(look_up):
        load(parse(graph)).save(tmp_path / "model.tcm")
    assert (tmp_path / "model.tcm").stat().st_size < 8 * table.nbytes
    x = rng.integers(256, size=(4, 500), dtype=np.uint8)
    expected = np.take_along_axis(table, x.astype(int), 1) + table[0, x]
    assert_close(tc.load(tmp_path / "model.tcm").run({"x": x})["y"], expected)


def test_nodes_that_do_not_fit_are_named():
    def graph(call, outputs="y"):
        return parse(f"""(float[2, 8] x, float[8] w, float[7] short) => (float[2, 8] y) {{
            [mine] {outputs} = com.example.Mine {call} }}""")

    with registered(dsl.build(*layer_norm("n", "d")[:2])):
        with raises(ValueError, "mine", '"b" has shape [7]'):
            load(graph("(x, w, short)"))
        with raises(ValueError, "mine", "2 inputs were given"):
            load(graph("(x, w)"))
        with raises(NotImplementedError, "mine", "epsilon"):
            load(graph("<epsilon = 0.1> (x, w, w)"))
        with raises(NotImplementedError, "mine", "output"):
            load(graph("(x, w, w)", "y, more"))
    with registered(lambda x: x[0, 0]), raises(TypeError, "dsl.Tensor"):
        load(graph("(x)"))
    with raises(TypeError, "expected a function"):
        tc.register_op("com.example", "Mine", 3)

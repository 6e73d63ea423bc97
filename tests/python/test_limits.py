"""Past a limit a model is refused quickly and in little memory; below it, work grows linearly."""

import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import assert_mentions, parse, raises
from onnx import helper, numpy_helper

FLOAT = onnx.TensorProto.FLOAT
# Loads a model with so many bytes to spare and 20 s of CPU time, and prints the outcome.
LOAD_UNDER_A_CAP = """
import resource, sys, tilecast as tc
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + int(sys.argv[2]),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    tc.load(sys.argv[1], threads=1)
    print("loaded")
except (ValueError, NotImplementedError) as error:
    print(error)
"""


def model_of(nodes, outputs=("y",), weights=None, functions=(), inputs=("x",), shape=(2, 2)):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, FLOAT, shape) for name in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    model = helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)
    return model.SerializeToString()


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def field(tag, contents):
    size, length = len(contents), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([tag << 3 | 2]) + length + bytes([size]) + contents


def with_graph(graph):
    """ONNX's own library would refuse to build or to write some of these."""
    return b"\x08\x0a" + field(7, graph) + field(8, b"\x10\x14")


def doubling_functions(levels, leaf):
    def function(level, nodes):
        return helper.make_function("own", f"F{level}", ["x"], ["y"], nodes, [])

    def calls(level):
        return [node(f"F{level}", *ends, domain="own") for ends in [("x", "t"), ("t", "y")]]

    functions = [function(i, calls(i + 1)) for i in range(levels)] + [function(levels, leaf)]
    return model_of([node("F0", "x", "y", domain="own")], functions=functions)


def nested_branches(depth):
    graph = b""
    for _ in range(depth):
        attribute = field(1, b"then_branch") + field(6, graph) + b"\xa0\x01\x05"
        branch = field(2, b"y") + field(4, b"If") + field(5, attribute)
        graph = field(1, branch) + field(12, field(1, b"y"))
    return with_graph(graph)


def weight_without_data(dims):
    model = onnx.ModelProto.FromString(model_of([node("Add", "x w", "y")]))
    model.graph.initializer.add(name="w", data_type=FLOAT, dims=dims, raw_data=b"1234")
    return model.SerializeToString()


def filled(shape):
    return model_of([node("ConstantOfShape", "s", "y")], weights={"s": shape})


def pooled(**attributes):
    return model_of([node("MaxPool", "x", "y", **attributes)], shape=(1, 1, 4))


PAST_A_LIMIT = {
    "rank": (lambda: filled([1] * 13), "12 axes"),
    "elements": (lambda: filled([2**20, 2**20, 2]), "2^40"),
    "bytes": (lambda: weight_without_data([2**38]), "has 4 bytes"),
    "nodes": (lambda: with_graph(field(1, b"") * 20_000_000), "1000000 nodes"),
    "functions": (lambda: doubling_functions(20, [node("Relu", "x", "y")]), "1000000 nodes"),
    "nesting": (lambda: nested_branches(5000), "100 deep"),
    "outputs": (lambda: with_graph(field(1, field(2, b"y") * 16385)), "16384 outputs"),
    "attributes": (lambda: with_graph(field(1, field(5, b"") * 10**7)), "256 attributes"),
    "stride": (lambda: pooled(kernel_shape=[1], strides=[2**62]), "at most 2147483648"),
    "span": (lambda: pooled(kernel_shape=[2**30], dilations=[2**30]), "spans more than"),
}


def load_under_a_cap(tmp_path, contents, spare=400 << 20):
    (tmp_path / "model.onnx").write_bytes(contents)
    command = [sys.executable, "-c", LOAD_UNDER_A_CAP, tmp_path / "model.onnx", str(spare)]
    return subprocess.check_output(command, text=True).strip()


@pytest.mark.native
@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_refusal_is_quick_under_a_memory_cap(tmp_path, case):
    make, fact = PAST_A_LIMIT[case]
    assert_mentions(load_under_a_cap(tmp_path, make()), fact)


def doubled_constant():
    nodes = [node("Concat", f"c{i} c{i}", f"c{i + 1}", axis=0) for i in range(34)]
    return model_of(nodes, ["c34"], {"c0": np.ones(4, np.float32)})


def many_large_constants():
    nodes = [node("Range", f"s{i} end one", f"y{i}") for i in range(200)]
    weights = {f"s{i}": i for i in range(200)} | {"end": 2**22, "one": 1}
    return model_of(nodes, [f"y{i}" for i in range(200)], weights)


def long_convolution():
    nodes = [node("ConstantOfShape", "image", "a"), node("ConstantOfShape", "filters", "w")]
    weights = {"image": [1, 1, 4000, 4000], "filters": [1, 1, 1000, 1000]}
    return model_of([*nodes, node("Conv", "a w", "y")], weights=weights)


def weight_in_a_function():
    weight = numpy_helper.from_array(np.ones((2, 2**17), np.float32))
    leaf = [node("Constant", "", "w", value=weight), node("MatMul", "x w", "p")]
    leaf += [node("ReduceMax", "p", "m"), node("Add", "x m", "y")]
    return doubling_functions(11, leaf)


@pytest.mark.native
@pytest.mark.parametrize(
    "make", [doubled_constant, many_large_constants, long_convolution, weight_in_a_function]
)
def test_a_small_file_cannot_make_loading_large_or_long(tmp_path, make):
    assert load_under_a_cap(tmp_path, make(), 1 << 30) == "loaded"


@pytest.mark.large
def test_constants_beyond_the_budget_are_computed_in_the_run():
    nodes = [node("Range", "zero end one", "c0")]
    nodes += [node("Add", f"c{i} one", f"c{i + 1}") for i in range(40)]
    nodes += [node("ReduceMax", "c40", "y", keepdims=0)]
    model = tc.load(model_of(nodes, weights={"zero": 0, "one": 1, "end": 2**21}, inputs=()))
    assert model.plan({})["steps"]
    assert model.run({})["y"] == 2**21 - 1 + 40


@pytest.mark.parametrize(
    "graph",
    [
        (
            "(float[1,1,4] x) => (float[] y) <int64[2] p = {0, 2000000000}, int64[1] a = {2}>"
            ' { y = Pad <mode = "reflect"> (x, p, , a) }'
        ),
        "(float[1,1,4] x) => (float[] y) <int64[3] s = {1, 1, 2000000000}> { y = Resize(x,,,s) }",
        (
            "(float[1,1,4] x) => (float[] y)"
            " { y = MaxPool <kernel_shape = [2000000000], pads = [1999999999, 0]> (x) }"
        ),
        (
            "(float[1,1,4] x) => (float[] y) <float[1,1,1] w = {1}>"
            " { y = ConvTranspose <strides = [2000000000]> (x, w) }"
        ),
    ],
    ids=["Pad", "Resize", "MaxPool", "ConvTranspose"],
)
def test_a_plan_refuses_a_huge_table(graph):
    model = tc.load(parse(graph, opset=19).SerializeToString())
    with raises(MemoryError, "table", 2**32):
        model.run({"x": np.ones((1, 1, 4), np.float32)})


def test_the_memory_limit_bounds_tables_too():
    graph = "(float[4] x) => (float[] y) <int64[1] s = {1000000}> { y = Resize(x,,,s) }"
    contents, feeds = parse(graph).SerializeToString(), {"x": np.ones(4, np.float32)}
    assert tc.load(contents).run(feeds)["y"].shape == (10**6,)
    with raises(MemoryError, "table"):
        tc.load(contents, memory_limit=1 << 20).run(feeds)


def chain(op, *others, **attributes):
    def make(n):
        operands = " ".join(others)
        nodes = [node(op, f"v{i} {operands}", f"v{i + 1}", **attributes) for i in range(n)]
        return model_of(nodes, [f"v{n}"], {"w": np.eye(2, dtype=np.float32)}, inputs=["v0"])

    return make


def fan(op, join):
    def make(n):
        weights = {f"w{i}": np.full((2, 2), i, np.float32) for i in range(n)}
        nodes, ends = [node(op, f"x w{i}", f"v{i}") for i in range(n)], [f"v{i}" for i in range(n)]
        if join:
            nodes, ends = [*nodes, node("Concat", " ".join(ends), "y", axis=0)], ["y"]
        return model_of(nodes, ends, weights)

    return make


def sequence(n):
    nodes = [node("SequenceInsert", f"s{i} x", f"s{i + 1}") for i in range(n)]
    ends = node("SequenceEmpty", "", "s0"), node("ConcatFromSequence", f"s{n}", "y", axis=0)
    return model_of([ends[0], *nodes, ends[1]])


GROWING = {
    "chain of Sin": chain("Sin"),
    "chain of MatMul": chain("MatMul", "w"),
    "chain of Transpose": chain("Transpose"),
    "chain of Add": chain("Add", "v0"),
    "fan of outputs": fan("Add", join=False),
    "fan of Add": fan("Add", join=True),
    "fan of MatMul": fan("MatMul", join=True),
    "sequence": sequence,
}


def seconds_to_first_result(contents):
    start = time.thread_time()
    model = tc.load(contents, threads=1)
    model.run({model.inputs[0].name: np.ones((2, 2), np.float32)})
    return time.thread_time() - start


@pytest.mark.native
@pytest.mark.parametrize("case", GROWING)
def test_time_grows_linearly_with_the_nodes(case):
    """Sixteen times the nodes would take 256 times as long if it grew with the square."""
    few, many = (seconds_to_first_result(GROWING[case](n)) for n in (1000, 16_000))
    assert many < 64 * few


def test_integers_have_no_infinity_to_compare_with():
    with raises(ValueError, "IsInf", "int32"):
        tc.load(parse("(int32[2] x) => (bool[2] y) { y = IsInf(x) }").SerializeToString())


def test_a_scalar_has_no_last_axis():
    model = parse(
        """(float x, int64[1] at, float[4,2] table) => (float y) {
            y = com.microsoft.RotaryEmbedding(x, at, table, table) }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    with raises(ValueError, "RotaryEmbedding", "too few axes"):
        tc.load(model.SerializeToString())


def test_any_byte_but_zero_is_true():
    model = parse("(float[99] x) => (float[99] y) { y = Dropout(x, half, on) }", {"half": 0.5})
    model.graph.initializer.add(name="on", data_type=onnx.TensorProto.BOOL, raw_data=b"\2")
    y = tc.load(model.SerializeToString()).run({"x": np.ones(99, np.float32)})["y"]
    assert set(y) == {0, 2}

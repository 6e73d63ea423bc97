"""Unsupported models, malformed graphs and wrong inputs give errors that state the facts."""

import numpy as np
import onnx
import pytest
from helpers import Graph, assert_close, load, parse, raises, tensor

PIXELS, SHIFT = np.ones((2, 13, 17), np.float32), np.ones(17, np.float32)


def vector_model(body, opset=17):
    return parse(f"(float[2] x) => (float[2] y) {{ {body} }}", opset=opset)


@pytest.mark.parametrize("opset", [5, 999])
def test_an_opset_out_of_range(opset):
    with raises(NotImplementedError, opset):
        load(vector_model("y = PRelu(x, x)", opset))


@pytest.mark.parametrize(
    ("body", "facts"),
    [
        ("y = Frobnicate(x)", ["Frobnicate"]),
        ("y = Relu<sharpness=2>(x)", ["Relu", "sharpness"]),
        ('y = Gelu<approximate="cubic">(x)', ["Gelu", "cubic"]),
        ("a = Frobnicate(x)  b = Neg<twice=1>(a)  y = Quux(b)", ["Frobnicate", "twice", "Quux"]),
    ],
    ids=["operator", "attribute", "attribute_value", "all_in_one_message"],
)
def test_unsupported(body, facts):
    with raises(NotImplementedError, *facts):
        load(vector_model(body, 20))


def test_a_known_operator_name_in_another_domain():
    model = vector_model("y = acme.Relu(x)")
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    with raises(NotImplementedError, "acme", "Relu"):
        load(model)


@pytest.mark.parametrize("dtype", ["string", "complex64", "float8e4m3fn", "float4e2m1"])
def test_an_unsupported_dtype(dtype):
    with raises(NotImplementedError, dtype):
        load(parse(f"({dtype}[2] x) => ({dtype}[2] y) {{ y = Identity(x) }}"))
    code = onnx.TensorProto.DataType.Value(dtype.upper())
    with raises(NotImplementedError, "Cast", dtype):
        load(vector_model(f"t = Cast<to={code}>(x)  y = Cast<to=1>(t)", 24))


@pytest.mark.parametrize(
    ("operator", "reason"), [("ai.onnx.ml.Scaler", "classical"), ("TfIdfVectorizer", "strings")]
)
def test_an_operator_that_is_out_of_scope(operator, reason):
    with raises(NotImplementedError, operator, reason):
        load(vector_model(f"y = {operator}(x)"))


@pytest.mark.parametrize(
    ("body", "fact"),
    [
        ("y = Add(x, ghost)", "ghost"),
        ("y = Add(x, loop)  loop = Neg(y)", "loop"),
        ("y = Add(x)", "Add"),
        ("i = Cast<to=7>(x)  y = Add(x, i)", "int64"),
    ],
    ids=["undefined_value", "cycle", "missing_operand", "mixed_dtypes"],
)
def test_a_malformed_graph(body, fact):
    with raises(ValueError, fact):
        load(vector_model(body)).run({"x": tensor([1.0, 2.0])})


@pytest.mark.parametrize("body", ["y = Softmax<axis=37>(x)", "y = Transpose<perm=[37]>(x)"])
def test_an_axis_out_of_range(body):
    with raises(IndexError, "37"):
        load(vector_model(body))


@pytest.mark.parametrize(
    ("feeds", "facts"),
    [
        ({"pixels": PIXELS}, ["shift"]),
        ({"image": PIXELS, "shift": SHIFT}, ["image", "pixels"]),
        ({"pixels": PIXELS, "shift": SHIFT, "extra": SHIFT}, ["extra"]),
        ({"pixels": PIXELS.astype("f8"), "shift": SHIFT}, ["pixels", "float64", "float32"]),
        ({"pixels": PIXELS, "shift": SHIFT.astype("i4")}, ["shift", "int32", "float32"]),
        ({"pixels": PIXELS[0], "shift": SHIFT}, ["pixels", "13,17", "batch"]),
        ({"pixels": PIXELS[:, :11], "shift": SHIFT}, ["pixels", "2,11,17", "13"]),
        ({"pixels": PIXELS, "shift": SHIFT[:1]}, ["shift", "17"]),
    ],
    ids=["missing", "misnamed", "extra", "float64", "int32", "rank", "size", "broadcastable_size"],
)
def test_a_wrong_input_is_described_and_the_model_still_works(feeds, facts):
    graph = """(float[batch,13,17] pixels, float[17] shift) => (float[batch,13,17] y) {
        y = Add(pixels, shift) }"""
    model = load(parse(graph))
    for _ in range(2):  # First with no plan cached, then with one.
        with raises(ValueError, *facts):
            model.run(feeds)
        assert_close(model.run({"pixels": PIXELS, "shift": SHIFT})["y"], PIXELS + SHIFT)


@pytest.mark.parametrize(
    ("op", "attributes", "good", "bad"),
    [
        ("Add", {}, [(2, 13), (13,)], [(2, 13), (17,)]),
        ("MatMul", {}, [(2, 13), (13, 3)], [(2, 13), (17, 3)]),
        ("MatMul", {}, [(13, 2, 3), (13, 3, 2)], [(13, 2, 3), (17, 3, 2)]),
        ("Gemm", {}, [(2, 3), (3, 13), (13,)], [(2, 3), (3, 13), (17,)]),
        ("Conv", {}, [(1, 13, 4, 4), (2, 13, 1, 1)], [(1, 17, 4, 4), (2, 13, 1, 1)]),
        ("Conv", {}, [(1, 2, 4), (13, 2, 1), (13,)], [(1, 2, 4), (13, 2, 1), (17,)]),
        ("Concat", {"axis": 0}, [(2, 13), (1, 13)], [(2, 13), (1, 17)]),
        ("LayerNormalization", {}, [(2, 13), (13,)], [(2, 17), (13,)]),
    ],
)
def test_a_shape_mismatch_names_the_node_and_both_sizes(op, attributes, good, bad):
    g = Graph()
    inputs = [g.input(np.ones(shape), shape=[None] * len(shape)) for shape in good]
    y = g.node(op, *inputs, **attributes)
    model = load(g.model(y))
    before = model.run(g.feeds)[y]
    with raises(ValueError, y, 13, 17):
        model.run({name: tensor(np.ones(shape)) for name, shape in zip(inputs, bad, strict=True)})
    assert_close(model.run(g.feeds)[y], before)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize(("op", "answer"), [("Div", 3), ("Mod", 1)])
@pytest.mark.parametrize("length", [3, 300_001], ids=["one_thread", "many_threads"])
def test_integer_division_by_zero_in_the_last_element(length, op, answer, dtype):
    g = Graph()
    divisor = g.input(np.full(length, 2), dtype)
    y = g.node(op, g.input(np.full(length, 7), dtype), divisor)
    model = load(g.model(y), threads=2)
    with raises(ValueError, "zero"):
        model.run({**g.feeds, divisor: np.append(g.feeds[divisor][1:], tensor(0, dtype))})
    assert_close(model.run(g.feeds)[y], np.full(length, answer))

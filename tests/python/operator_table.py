"""Writes the tables of docs/operators.md, trying each operator on each dtype that ONNX allows."""

import re
from pathlib import Path

import numpy as np
import onnx
import tilecast as tc
from conformance import as_arrays, node_cases
from helpers import FLOATS, INTEGERS, SIGNED, parse, reopened

PAGE = Path(__file__).parents[2] / "docs/operators.md"
MARK = "<!-- The rest is written by tests/python/operator_table.py. -->\n"
OPSET = onnx.defs.onnx_opset_version()

REALS = ["bfloat16", *FLOATS]
ALL = ["bool", *INTEGERS, *REALS]
GROUPS = {
    "all": ALL,
    "numbers": INTEGERS + REALS,
    "floats": REALS,
    "integers": INTEGERS,
    "signed integers": SIGNED,
}
# By their names in ONNX's schemas and text.
SPELLING = {dtype: dtype for dtype in ALL} | {"float32": "float", "float64": "double"}

# For the operators that ONNX has no case of one node on tensors for. T is the dtype to try.
EXAMPLES = {
    "BitCast": "(T[2] x) => (T[2] y) { y = BitCast<to=CODE>(x) }",
    "BlackmanWindow HammingWindow HannWindow": """(int64 n) => (T[?] x, T[?] y, T[?] z) {
        x = BlackmanWindow<output_datatype=CODE>(n)  y = HammingWindow<output_datatype=CODE>(n)
        z = HannWindow<output_datatype=CODE>(n) }""",
    "Constant": "() => (T y) { y = Constant<value = T {1}>() }",
    "ConstantOfShape": """(int64[1] n) => (T[?] y) { y = ConstantOfShape<value = T[1] {1}>(n) }""",
    "GlobalLpPool": "(T[1,2,3] x) => (T[1,2,1] y) { y = GlobalLpPool(x) }",
    "If Loop Scan": """(bool c, int64 n, T[2,3] x) => (T[2,3] y) {
        a = If(c) <then_branch = t () => (x) {}, else_branch = e () => (x) {}>
        b = Loop(n, c, a) <body = b (i, go, v) => (go, v) {}>
        y = Scan(b) <num_scan_inputs=1, body = b (v) => (v) {}> }""",
    "MaxRoiPool": """(T[2,1,3,3] x, T[1,5] r) => (T[1,1,2,2] y) {
        y = MaxRoiPool<pooled_shape=[2,2]>(x, r) }""",
    "MelWeightMatrix": """(int64 n, float hertz) => (T[?,?] y) {
        y = MelWeightMatrix<output_datatype=CODE>(n, n, n, hertz, hertz) }""",
    "Multinomial": "(T[2,3] x) => (int32[2,1] y) { y = Multinomial(x) }",
    "Optional OptionalGetElement OptionalHasElement": """(T[2] x) => (T[2] y, bool z) {
        o = Optional(x)  y = OptionalGetElement(o)  z = OptionalHasElement(o) }""",
    "RandomNormal RandomUniform": """() => (T[2] y, T[2] z) {
        y = RandomNormal<shape=[2], dtype=CODE>()  z = RandomUniform<shape=[2], dtype=CODE>() }""",
    "RandomNormalLike RandomUniformLike": """(T[2] x) => (T[2] y, T[2] z) {
        y = RandomNormalLike(x)  z = RandomUniformLike(x) }""",
    """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SplitToSequence""": """(T[2,3] x, int64 i) => (T[1,3] y, int64 n) {
        a = SplitToSequence(x)  b = SequenceErase(a, i)  c = SequenceMap(b) <body = b (v) => (v) {}>
        d = ConcatFromSequence<axis=0>(c)  e = SequenceConstruct(d, d)  y = SequenceAt(e, i)
        f = SequenceEmpty<dtype=CODE>()  g = SequenceInsert(f, y)  n = SequenceLength(g) }""",
    "Unpack": "(T[1] x, int64 n) => (uint8[?] y) { y = Unpack<bits=4>(x, n) }",
}
# Operators that make their data, and take only sizes or conditions.
MAKERS = re.compile(r"If|Loop|Scan|Constant.*|Random.*|.*Window|MelWeightMatrix")


def code_of(dtype):
    return onnx.TensorProto.DataType.Value(SPELLING[dtype].upper())


def data_parameter(schema):
    """The type parameter of the data: the result's, unless only inputs have a choice."""
    result = schema.outputs[0].type_str
    if MAKERS.fullmatch(schema.name) or not schema.inputs:
        return result
    inputs = [formal.type_str for formal in schema.inputs]
    return result if result in inputs and not result.startswith("tensor(") else inputs[0]


def allowed_dtypes(schema):
    formals = {formal.type_str: formal.types for formal in (*schema.inputs, *schema.outputs)}
    types = " ".join(formals[data_parameter(schema)])
    return [dtype for dtype in ALL if f"tensor({SPELLING[dtype]})" in types]


def from_example(text, dtype):
    text = text.replace("CODE", str(code_of(dtype)))
    for after in " [":
        text = text.replace("T" + after, SPELLING[dtype] + after)
    return parse(text, opset=OPSET), {}


def from_case(case, schema, dtype):
    """The case's model with data of `dtype`, and its other inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, formals = model.graph, schema.inputs
    data = {
        name
        for i, name in enumerate(graph.node[0].input)
        if formals[min(i, len(formals) - 1)].type_str == data_parameter(schema)
    }
    others = {}
    for info, value in zip(graph.input, as_arrays(case.data_sets[0][0]), strict=True):
        if info.name in data:
            info.type.tensor_type.elem_type = code_of(dtype)
        else:
            others[info.name] = value
    return model, others


def runs(model, feeds):
    """Whether it does from a .tcm file, with ones for the inputs that `feeds` lacks."""
    for info in model.graph.input:
        tensor = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds.setdefault(info.name, np.ones([axis.dim_value for axis in tensor.shape.dim], dtype))
    try:
        reopened(tc.load(model.SerializeToString())).run(feeds)
    except NotImplementedError:
        return False
    return True


def working_dtypes(schema, cases):
    text = next((text for names, text in EXAMPLES.items() if schema.name in names.split()), None)
    return [
        dtype
        for dtype in allowed_dtypes(schema)
        if runs(*(from_example(text, dtype) if text else from_case(cases[0], schema, dtype)))
    ]


def in_words(dtypes):
    words = []
    for name, group in GROUPS.items():
        if set(group) <= set(dtypes):
            words.append(name)
            dtypes = [dtype for dtype in dtypes if dtype not in group]
    return ", ".join(words + dtypes)


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(cells)} |".replace("|  |", "| |") + "\n" for cells in lines)


def default_row(name, since, limits, cases):
    schema = onnx.defs.get_schema(name)
    history = onnx.defs.get_all_schemas_with_history()
    first = min(s.since_version for s in history if (s.domain, s.name) == ("", name))
    own = [c for c in cases if [node.op_type for node in c.model.graph.node] == [name]]
    working = working_dtypes(schema, own)
    lacking = [dtype for dtype in allowed_dtypes(schema) if dtype not in working]
    notes = [f"no {in_words(lacking)}" if lacking else "", limits]
    return name, str(max(since, first)), in_words(working), "; ".join(filter(None, notes))


def page():
    operators = tc._core._onnx_operators()
    cases = [case for case in node_cases() if case.is_plain]
    default = [default_row(*op, cases) for op in operators if onnx.defs.has(op[0])]
    others = [(name, limits) for name, _, limits in operators if not onnx.defs.has(name)]
    known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    lacking = sorted(known - {row[0] for row in default})
    return (
        f"{PAGE.read_text().split(MARK)[0]}{MARK}\n## The default domain\n\n"
        f"{len(default)} of the {len(known)} operators of opset {OPSET}. The others are\n"
        f"{', '.join(lacking)}.\n"
        "The dtypes are those of the data that both ONNX allows and tilecast runs.\n\n"
        f"{table(['Operator', 'From opset', 'Dtypes', 'Limits'], default)}"
        f"\n## Other operators\n\n{table(['Operator', 'Limits'], others)}"
    )


if __name__ == "__main__":
    PAGE.write_text(page())

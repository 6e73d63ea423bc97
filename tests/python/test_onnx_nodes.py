"""The onnx package's node tests: each is right or refused, and the promised ones are right."""

import warnings

import numpy as np
import onnx
import pytest
from helpers import DTYPES, ROUNDING, assert_outputs, load, onnx_type, reopened
from onnx.backend.test.case.node import collect_testcases

FLOAT32_OPERATORS = """
    MatMul Gemm Conv MaxPool AveragePool GlobalAveragePool GlobalMaxPool BatchNormalization
    LayerNormalization RMSNormalization InstanceNormalization GroupNormalization Softmax LogSoftmax
    Attention ConvTranspose Resize"""
ANY_DTYPE_OPERATORS = """
    Add Sub Mul Div Mod Pow Neg Abs Sign Sqrt Reciprocal Exp Log Erf Tanh Sigmoid Sin Cos Floor
    Ceil Round Relu LeakyRelu PRelu Elu Clip HardSigmoid HardSwish Softplus Gelu Min Max Sum Mean
    Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor
    BitwiseNot IsNaN IsInf Where Cast CastLike ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd
    ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ArgMax ArgMin CumSum Reshape Flatten Squeeze
    Unsqueeze Transpose Slice Split Expand Concat Tile Pad Trilu Identity Dropout Shape Size
    Constant ConstantOfShape Range Gather GatherElements GatherND ScatterND ScatterElements TopK"""

OPSETS = range(11, 30)
PLAIN_TYPES = {onnx_type(dtype) for dtype in DTYPES}
# Beyond these counts lie training, pooling indices and attention's cache.
MOST_INPUTS = {"Attention": 4, "Dropout": 2}
MOST_OUTPUTS = {"Attention": 1, "BatchNormalization": 1, "MaxPool": 1}
OPTIONAL_ATTRIBUTES = {"softmax_precision", "left_window_size", "right_window_size"}
# Of Resize, and of the scatters.
REFUSED_CHOICES = {b"tf_crop_and_resize", b"mean"}

# Cases whose stored answer is at fault, with the reason.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts ceil_mode's overhang as padding, which ONNX Runtime and tilecast do not"
    ),
}

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The generators overflow and divide by zero on purpose.
    CASES = collect_testcases(None)


def is_promised(model):
    """Whether the model keeps to the opsets, dtypes, operators and forms that tilecast supports."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}

    def is_supported(node):
        op = node.op_type
        in_float32 = op in FLOAT32_OPERATORS.split() and types.get(node.input[0]) == onnx_type("f4")
        return (
            (in_float32 or op in ANY_DTYPE_OPERATORS.split())
            and len(node.input) <= MOST_INPUTS.get(op, len(node.input))
            and len(node.output) <= MOST_OUTPUTS.get(op, len(node.output))
            and OPTIONAL_ATTRIBUTES.isdisjoint(attribute.name for attribute in node.attribute)
            and REFUSED_CHOICES.isdisjoint(attribute.s for attribute in node.attribute)
        )

    return (
        all(opset.domain == "" and opset.version in OPSETS for opset in model.opset_import)
        and PLAIN_TYPES.issuperset(types.values())
        and all(map(is_supported, graph.node))
    )


def as_arrays(values):
    to_array = onnx.numpy_helper.to_array
    return [to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values]


def check_data_sets(case):
    model = reopened(load(case.model))
    names = [info.name for info in case.model.graph.input]
    for inputs, expected in case.data_sets:
        inputs, expected = as_arrays(inputs), as_arrays(expected)
        outputs = model.run(dict(zip(names, inputs, strict=True)))
        # The stored answers were computed in the case's own precision, so they carry its rounding.
        rtol, atol = ROUNDING["float16" if expected[0].dtype == np.float16 else "float32"]
        assert_outputs(case.model, outputs, expected, (max(rtol, case.rtol), max(atol, case.atol)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_right_or_refused(case):
    if case.name in DISPUTED:
        pytest.xfail(DISPUTED[case.name])
    try:
        check_data_sets(case)
    except NotImplementedError as refusal:
        if is_promised(case.model):
            raise
        pytest.skip(str(refusal))


def test_a_large_share_of_the_cases_is_promised():
    assert sum(is_promised(case.model) for case in CASES) > 700

"""The form of the test_hard_* cases: small models that are easy to get wrong.

A case's model is loaded once and its runs are performed in order. A run gives the inputs, and
either the outputs in graph order or the error that loading or running must raise.

Two rules are tilecast's own, since ONNX leaves them open: integer Div or Mod by zero is an error,
and NaN passes through Max, Min, Relu, Clip, ReduceMax and ReduceMin as it does in NumPy.
"""

import functools
from dataclasses import dataclass

import onnx
import pytest
from helpers import assert_outputs, assert_same_bits, declared_dtype, load, parse, tensor

# Tolerances as (rtol, atol). An offset in the thousands leaves float32 about three decimals.
DEFAULT = (1e-4, 1e-5)
LARGE_MEAN = (0.0, 2e-2)


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    runs: list
    tol: tuple[float, float]


def case(name, graph, *runs, weights=None, opset=17, tol=DEFAULT):
    """Builds a case from ONNX text; weights become float32, run values their declared types."""
    model = parse(graph, weights, opset)
    dtypes = {info.name: declared_dtype(info) for info in (*model.graph.input, *model.graph.output)}
    typed_runs = []
    for inputs, outputs in runs:
        if isinstance(outputs, list):
            named = zip(model.graph.output, outputs, strict=True)
            outputs = [tensor(value, dtypes[info.name]) for info, value in named]
        typed_runs.append(({key: tensor(v, dtypes[key]) for key, v in inputs.items()}, outputs))
    return Case(name, model, typed_runs, tol)


def each_case(*families):
    """Parametrizes a test by every case that the families yield, with and without rewrites."""
    cases = [case for family in families for case in family()]
    by_case = pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
    by_mode = pytest.mark.parametrize("optimize", [False, True], ids=["as_written", "optimized"])
    return lambda test: by_mode(by_case(test))


def check_case(case, optimize):
    model = functools.cache(lambda: load(case.model, optimize=optimize))
    earlier = []
    for number, (inputs, expected) in enumerate(case.runs):
        fed = {name: x.copy() for name, x in inputs.items()}
        if isinstance(expected, list):
            outputs = model().run(fed)
            assert_outputs(case.model, outputs, expected, case.tol, f"in run {number}")
            earlier.append((outputs, {name: y.copy() for name, y in outputs.items()}))
        else:
            with pytest.raises(expected):
                model().run(fed)
        assert_same_bits(fed, inputs)
    for outputs, as_returned in earlier:
        assert_same_bits(outputs, as_returned)

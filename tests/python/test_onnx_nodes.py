"""The onnx package's backend tests: each is right or refused, and plain ones are not refused."""

from pathlib import Path

import onnx
import pytest
from conformance import node_cases, start_tilecast, stored_cases
from operator_table import PAGE, page

CASES = node_cases() + stored_cases(Path(onnx.__file__).parent / "backend/test/data/simple")
# Of the default domain. The other domains that have cases are refused as a whole.
REFUSED = {"DequantizePacked", "ImageDecoder", "TfIdfVectorizer"}

# Cases whose stored answer is at fault, with the reason.
DISPUTED = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts ceil_mode's overhang as padding, which ONNX Runtime and tilecast do not"
    ),
}


def is_promised(case):
    nodes = case.model.graph.node
    return case.is_plain and all(not node.domain and node.op_type not in REFUSED for node in nodes)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_right_or_refused(case):
    if case.name in DISPUTED:
        pytest.xfail(DISPUTED[case.name])
    if case.is_random:
        pytest.skip(
            "ONNX does not say which numbers are drawn; test_random.py tests how they spread"
        )
    try:
        case.check(start_tilecast(case.model))
    except NotImplementedError as refusal:
        if is_promised(case):
            raise
        pytest.skip(str(refusal))


@pytest.mark.cpu_only
def test_the_manual_lists_the_operators_as_they_are():
    assert PAGE.read_text() == page(), "run tests/python/operator_table.py"


def test_nearly_all_plain_cases_are_promised():
    right = [c for c in CASES if is_promised(c) and not c.is_random and c.name not in DISPUTED]
    assert len(right) >= 0.95 * sum(case.is_plain for case in CASES)

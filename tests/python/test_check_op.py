"""check_op passes right operators, and finds the inputs that expose wrong ones."""

import numpy as np
import pytest
import tilecast as tc
from dsl_cases import layer_norm, matrix, numpy_softmax, softmax, stencil, transposed_sum
from helpers import raises
from tilecast import dsl


@pytest.mark.parametrize("case", [layer_norm, softmax, stencil, transposed_sum])
def test_right_operators_pass(case):
    inputs, y, reference = case("n", "d")
    report = tc.testing.check_op(dsl.build(inputs, y), reference)
    tried = {case.name for case in report.cases}
    assert {"zeros", "ramps", "extremes", "odd", "strided", "huge", "huge strides"} <= tried
    assert report.time_ms > 0 and report.floor_ms > 0 and "floor" in str(report)


def test_wrong_operators_fail_on_the_inputs_that_show_it():
    x, k = matrix("n", "d"), dsl.reduce_axis("d")
    for formula, reference, case in [
        (lambda i, j: x[i, j] * 1.001, lambda x: x, "random"),
        (lambda i, j: x[i, j] / abs(x[i, j]), np.sign, "zeros"),
        (lambda i, j: dsl.exp(x[i, j]) / dsl.sum(dsl.exp(x[i, k]), k), numpy_softmax, "large"),
        (lambda i, j: dsl.where(x[i, j] > 0, x[i, j], 0), lambda x: x.clip(0), "not finite"),
        (lambda i, j: x[i, j] + x.shape[1] % 2, lambda x: x, "odd"),
        (lambda i, j: x[i, j] + (i > 1000), lambda x: x, "huge"),
    ]:
        with raises(AssertionError, case, "inputs of shapes", "the reference gives"):
            tc.testing.check_op(dsl.build(x, dsl.compute(x.shape, formula)), reference)


def test_ranges_and_fused_functions():
    table, ids = matrix(5, 8, "table"), dsl.placeholder("n", "int64", "ids")
    op = dsl.build([table, ids], dsl.compute("n", lambda i: table[ids[i], 2]))
    assert tc.testing.check_op(op, lambda t, i: t[i, 2], ranges={"ids": (0, 4)}).cases
    with raises(ValueError, "no input 'index'"):
        tc.testing.check_op(op, lambda t, i: t[i, 2], ranges={"index": (0, 4)})
    fused = tc.fuse(lambda x: tc.tanh(x).T + 1)
    like = [np.empty((5, 40), np.float32)]
    assert tc.testing.check_op(fused, lambda x: np.tanh(x).T + 1, like=like).cases
    with raises(AssertionError, "give shapes"):
        tc.testing.check_op(fused, np.tanh, like=like)

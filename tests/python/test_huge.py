"""Models on more than 2**31 elements, and on elements further apart than that."""

import mmap

import numpy as np
import pytest
from helpers import Graph, assert_outputs, load, parse, tensor
from numpy.testing import assert_array_equal
from reference import evaluate
from test_memory import READERS, SHAPE

pytestmark = pytest.mark.large

NO_RESERVE = 0x4000


def untouched(size):
    """Zeros that take no memory until they are written."""
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | NO_RESERVE)
    return np.frombuffer(pages, np.uint8)


@pytest.mark.parametrize("name", READERS)
def test_each_kind_of_kernel_takes_a_stride_of_more_than_32_bits(noise, name):
    g = Graph()
    x = tensor(noise(*SHAPE))
    proto = g.model(READERS[name](g, g.input(x, name="x"), noise))
    model, expected = load(proto), evaluate(proto, {"x": x})
    for axis, size in enumerate(SHAPE):
        strides = list(np.moveaxis(np.moveaxis(x, axis, 0).copy(), 0, axis).strides)
        strides[axis] = 4 * (2**32 + 4096)
        spread = np.ndarray(SHAPE, np.float32, untouched(size * strides[axis]), 0, strides)
        spread[...] = x
        assert_outputs(proto, model.run({"x": spread}), expected, label=f"axis {axis}")


def test_an_input_an_inner_value_and_an_output():
    rows, columns = 2**15 + 1, 2**16
    model = load(
        parse(
            """(uint8[?,1] a, uint8[?] b, int64[?] at)
            => (uint8[?,?] y, uint8[?] picked, uint8 most) <int64[1] flat = {-1}> {
                y = Add(a, b)  line = Reshape(y, flat)  picked = Gather(line, at)
                most = ReduceMax<keepdims = 0>(line) }"""
        )
    )
    a, b = (np.arange(rows) % 101).astype(np.uint8), (np.arange(columns) % 97).astype(np.uint8)
    a[-1], at = 150, np.array([5, 2**31 - 1, 2**31, rows * columns - 1])
    outputs = model.run({"a": a[:, None], "b": b, "at": at})
    assert outputs["y"].size > 2**31 and outputs["most"] == 150 + 96
    assert_array_equal(outputs["picked"], a[at // columns] + b[at % columns])
    assert_array_equal(outputs["y"][::-1024], a[::-1024, None] + b)


def test_a_float_reduction():
    model = load(
        parse("(float[?,?] x) => (float[?,1] y) { y = ReduceSum<axes = [1]>(x) }", opset=11)
    )
    line = np.arange(2**15 + 2**16, dtype=np.float32) % 7
    x = np.lib.stride_tricks.sliding_window_view(line, 2**16)
    assert x.size > 2**31
    assert_array_equal(model.run({"x": x})["y"][::-1024, 0], x[::-1024].sum(1))

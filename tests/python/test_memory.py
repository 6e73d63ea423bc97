"""The caller's memory: inputs of any layout are only read, and outputs belong to the caller."""

import ctypes
import gc
import mmap

import numpy as np
import pytest
from helpers import (
    EXACT,
    Graph,
    assert_close,
    assert_outputs,
    assert_passes_in_child,
    assert_same_bits,
    load,
    sample,
    tensor,
)
from reference import evaluate

SHAPE = (2, 5, 7, 19)  # No size is a multiple of a vector, so every kernel ends on a tail.

# Each kind of kernel, reading the caller's buffer directly.
READERS = {
    "copy": lambda g, x, noise: g.Identity(x),
    "reshape": lambda g, x, noise: g.Reshape(x, [10, -1]),
    "transpose": lambda g, x, noise: g.Transpose(x, perm=[0, 1, 3, 2]),
    "elementwise": lambda g, x, noise: g.Mul(g.Tanh(x), x),
    "matmul_left": lambda g, x, noise: g.MatMul(x, noise(19, 21) / 4),
    "matmul_right": lambda g, x, noise: g.MatMul(noise(3, 7) / 4, x),
    "matmul_transposed": lambda g, x, noise: g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])),
    "residual": lambda g, x, noise: g.Add(g.MatMul(x, noise(19, 19) / 4), x),
    "conv": lambda g, x, noise: g.Conv(x, noise(9, 5, 3, 3) / 8, pads=[1, 1, 1, 1]),
    "conv_1x1": lambda g, x, noise: g.Conv(x, noise(9, 5, 1, 1)),
    "conv_weights": lambda g, x, noise: g.Conv(noise(1, 5, 8, 20) / 32, x),
    "depthwise_conv": lambda g, x, noise: g.Conv(x, noise(5, 1, 3, 3), group=5),
    "pool": lambda g, x, noise: g.MaxPool(x, kernel_shape=[2, 2]),
    "reduce_rows": lambda g, x, noise: g.ReduceSum(x, [-1]),
    "reduce_columns": lambda g, x, noise: g.ReduceMax(x, [0]),
    "softmax": lambda g, x, noise: g.Softmax(x),
    "layer_norm": lambda g, x, noise: g.LayerNormalization(x, noise(19), epsilon=0.25),
    "attention": lambda g, x, noise: g.Attention(x, x, x),
    "gather": lambda g, x, noise: g.Gather(x, [6, 0], axis=2),
    "concat": lambda g, x, noise: g.Concat(x, x, axis=-1),
}


def in_buffer(x, buffer, offset):
    placed = np.ndarray(x.shape, x.dtype, buffer, offset)
    placed[...] = x
    return placed


def channels_last(x, place=np.ascontiguousarray):
    return np.moveaxis(place(np.moveaxis(x, 1, -1)), -1, 1)


def record_field(x):
    """Strides that are no multiple of the element size."""
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "channels_last": channels_last,
    "negative": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: x.repeat(2, -1)[..., ::2],
    "padded_rows": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "broadcast_batch": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast_rows": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "unaligned": lambda x: in_buffer(x, bytearray(x.nbytes + 1), 1),
    "record_field": record_field,
    "byte_swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read_only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
}


def guarded(x, at_end, writable=False):
    """A copy in pages of its own, flush against an unreadable page after or before it."""
    page = mmap.PAGESIZE
    body = -(-x.nbytes // page) * page
    pages = mmap.mmap(-1, body + 2 * page)
    placed = in_buffer(x, pages, page + (body - x.nbytes if at_end else 0))
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    assert mprotect(start, body + 2 * page, 0) == 0
    assert mprotect(start + page, body, mmap.PROT_READ | writable * mmap.PROT_WRITE) == 0
    return placed


@pytest.fixture(params=READERS)
def reader(request, noise):
    """A function that feeds an array of SHAPE to one kind of kernel and checks the answer."""
    g = Graph()
    proto = g.model(READERS[request.param](g, g.input(np.zeros(SHAPE), name="x"), noise))
    model = load(proto)

    def read(x, label):
        original = tensor(x, np.float32)
        assert_outputs(proto, model.run({"x": x}), evaluate(proto, {"x": original}), label=label)
        np.testing.assert_array_equal(x, original)

    return read


def test_any_layout(noise, reader):
    for name, layout in LAYOUTS.items():
        reader(layout(tensor(noise(*SHAPE))), name)


def test_nothing_outside_an_input_is_read_and_nothing_inside_written(noise, reader):
    x = tensor(noise(*SHAPE))

    def read_beside_guard_pages():
        reader(guarded(x, at_end=True), "at the end")
        reader(guarded(x, at_end=False), "at the start")
        reader(channels_last(x, lambda x: guarded(x, at_end=True)), "channels last")

    assert_passes_in_child(read_beside_guard_pages)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64"])
def test_other_element_sizes_in_any_layout_and_beside_a_guard_page(rng, dtype):
    g = Graph()
    v = sample(rng, dtype, *SHAPE)
    x = g.input(v, dtype)
    proto = g.model(g.Transpose(x), g.CastLike(x, 0.0))
    model = load(proto)

    def read_each():
        for fed in [guarded(v, at_end=True), *(layout(v) for layout in LAYOUTS.values())]:
            assert_outputs(proto, model.run({x: fed}), [fed.T, fed.astype(np.float32)], EXACT)

    assert_passes_in_child(read_each)


def test_outputs_share_memory_with_nothing(noise):
    g = Graph()
    x = g.input(noise(4, 6))
    y = g.Relu(x)
    views = [g.Identity(x), g.Transpose(x), g.Identity(y), g.Flatten(y, axis=0)]
    model = load(g.model(y, *views, g.Identity(noise(3)), g.Shape(x)))
    outputs = model.run(g.feeds)
    expected = {name: value.copy() for name, value in outputs.items()}
    for name, value in outputs.items():
        assert_close(value, expected[name], EXACT, name)
        value[...] = 99
    assert_same_bits(model.run(g.feeds), expected)


def test_outputs_outlive_their_model(noise):
    def run(x):
        g = Graph()
        y = g.Neg(g.input(x))
        return load(g.model(y)).run(g.feeds)[y]

    inputs = noise(5, 300, 300)
    outputs = [run(x) for x in inputs]
    gc.collect()
    assert_close(np.stack(outputs), -inputs, EXACT)

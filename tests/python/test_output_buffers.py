"""Model.run(out=...) writes into the caller's arrays, and nowhere else."""

import numpy as np
import pytest
import tilecast as tc
from helpers import EXACT, Graph, assert_close, assert_passes_in_child, load, parse, raises, tensor
from numpy.testing import assert_array_equal
from serving import counter, trips
from test_memory import LAYOUTS, READERS, SHAPE, guarded, in_buffer

WRITABLE = ["fortran", "channels_last", "negative", "gaps", "padded_rows"]


@pytest.fixture
def model():
    return load(
        parse("(float[n,n] x) => (float[n,n] y, float[n,n] z) { y = Transpose(x)  z = Neg(x) }")
    )


@pytest.fixture
def x():
    return np.arange(64, dtype=np.float32).reshape(8, 8)


@pytest.mark.parametrize("name", READERS)
def test_each_kind_of_kernel_writes_its_buffer_and_nothing_beside_it(noise, name):
    g = Graph()
    y = READERS[name](g, g.input(noise(*SHAPE)), noise)
    model = load(g.model(y))
    expected = model.run(g.feeds)[y]

    def write_each():
        blank = np.full_like(expected, np.nan)
        layouts = [LAYOUTS[layout](blank.copy()) for layout in WRITABLE]
        for buffer in [guarded(blank, at_end, writable=True) for at_end in (True, False)] + layouts:
            assert model.run(g.feeds, out={y: buffer})[y] is buffer
            assert_array_equal(buffer, expected)

    assert_passes_in_child(write_each)


@pytest.mark.large
def test_stores_that_go_around_the_caches_at_any_alignment(model):
    x = np.arange(2304**2, dtype=np.float32).reshape(2304, 2304)
    for offset in (4, 16, 32):
        out = {name: in_buffer(x, bytearray(x.nbytes + offset), offset) for name in "yz"}
        model.run({"x": x}, out=out)
        assert np.array_equal(out["y"], x.T) and np.array_equal(out["z"], -x)


def test_a_contiguous_buffer_takes_no_allocation_and_no_copy(noise):
    g = Graph()
    x, w = noise(300, 20), noise(20, 400)
    y = g.MatMul(g.input(x), w)
    model, buffer = load(g.model(y)), np.empty((300, 400), np.float32)
    model.run(g.feeds)
    before = tc.memory_stats()["allocated_bytes"]
    tc.reset_peak_memory_stats()
    with tc.profile() as profile:
        model.run(g.feeds, out={y: buffer})
    assert profile.bytes_copied == 0 and tc.memory_stats()["peak_bytes"] == before
    assert_close(buffer, x @ w)


def test_some_outputs_may_have_none_and_a_later_run_leaves_a_buffer_alone(model, x):
    z = tc.zeros((8, 8))
    outputs = model.run({"x": x}, out={"z": z})
    model.run({"x": x + 1})
    assert list(outputs) == ["y", "z"] and outputs["z"] is z
    assert_array_equal(outputs["y"], x.T)
    assert_array_equal(z, -x)


@pytest.mark.parametrize("shift", [0, 1, 3])
def test_a_buffer_may_overlap_an_input(model, shift):
    memory = np.arange(88, dtype=np.float32).reshape(11, 8)
    x = memory[:8].copy()
    outputs = model.run({"x": memory[:8]}, out={"y": memory[shift : shift + 8]})
    assert_array_equal(memory[shift : shift + 8], x.T)
    assert_array_equal(outputs["z"], -x)


def test_buffers_may_interleave(model, x):
    both = np.zeros((8, 8, 2), np.float32)
    model.run({"x": x}, out={"y": both[..., 0], "z": both[..., 1]})
    assert_array_equal(both, np.stack([x.T, -x], -1))


def test_a_deferred_copy_of_a_buffer_keeps_the_old_values(model, x):
    buffer = tc.tensor(x)
    old = buffer.T.reshape(-1)
    model.run({"x": x + 1}, out={"z": buffer})
    assert_array_equal(old, x.T.ravel())
    assert_array_equal(buffer, -x - 1)


def test_after_a_loop_and_with_a_shape_that_depends_on_data():
    feeds = trips(7, total=1)
    load(counter()).run(feeds, out={"sum": feeds["total"]})
    assert_array_equal(feeds["total"], np.full(4, 8))
    model = load(parse("(float[n] x) => (int64[1,?] y) { y = NonZero(x) }"))
    places = np.empty((1, 2), np.int64)
    model.run({"x": tensor([0.0, 3, 0, 1])}, out={"y": places})
    assert_array_equal(places, [[1, 3]])
    with raises(ValueError, "[1,2]", "[1,3]"):
        model.run({"x": tensor([2.0, 3, 0, 1])}, out={"y": places})


@pytest.mark.parametrize(
    ("make", "error", "facts"),
    [
        (lambda b: {"w": b}, ValueError, ['"w"', '"y", "z"']),
        (lambda b: {"y": b[:7]}, ValueError, ['"y"', "[7,8]", "[8,8]"]),
        (lambda b: {"y": b.ravel()}, ValueError, ["[64]", "[8,8]"]),
        (lambda b: {"y": b[None, :, ::-1]}, ValueError, ["[1,8,8]"]),
        (lambda b: {"y": b.view(np.int32)}, ValueError, ["int32", "float32"]),
        (lambda b: {"y": LAYOUTS["read_only"](b)}, ValueError, ['"y"', "read-only"]),
        (lambda b: {"y": LAYOUTS["unaligned"](b)}, ValueError, ["misaligned"]),
        (lambda b: {"y": LAYOUTS["byte_swapped"](b)}, ValueError, ["byte order"]),
        (lambda b: {"y": np.ndarray((8, 8), b.dtype, b, 0, (4, 4))}, ValueError, ["share"]),
        (lambda b: {"y": b, "z": b.T}, ValueError, ['"z"', "overlaps", '"y"']),
        (lambda b: {"y": b.tolist()}, TypeError, ["array"]),
        (lambda b: [b], TypeError, ["mapping"]),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused_and_not_written(model, x, make, error, facts):
    buffer = np.ones((8, 8), np.float32)
    with raises(error, *facts):
        model.run({"x": x}, out=make(buffer))
    assert_array_equal(buffer, np.ones((8, 8)))
    assert_close(model.run({"x": x})["y"], x.T, EXACT)


def test_with_a_state(model, x):
    state, z = model.state({"x": "y"}), np.empty_like(x)
    model.run({"x": x}, state=state)
    with raises(ValueError, '"y"', "state"):
        model.run({}, state=state, out={"y": z})
    with raises(ValueError, "shape"):
        model.run({}, state=state, out={"z": z[1:]})
    assert list(model.run({}, state=state, out={"z": z})) == ["z"]
    assert_array_equal(z, -x.T)

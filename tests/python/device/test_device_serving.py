"""Buffers, timeouts, futures, pickling and sessions with a model on the GPU."""

import pickle

import numpy as np
import pytest
import tilecast as tc
from gpu import assert_same, up
from helpers import load, parse, raises
from numpy.testing import assert_array_equal
from serving import FOR_EVER, counter, trips, wait_until

X = np.arange(6, dtype=np.float32).reshape(2, 3)
NEGATION = parse("(float[2,3] x) => (float[2,3] y) { y = Neg(x) }")


@pytest.mark.parametrize("place", [np.asarray, up])
def test_buffers_on_either_device(place):
    model = load(NEGATION, device="cuda")
    on_cpu, on_gpu = np.zeros((3, 2), np.float32).T, up(np.zeros_like(X))
    for buffer in (on_cpu, on_gpu):
        assert model.run({"x": place(X)}, out={"y": buffer})["y"] is buffer
    assert_array_equal(on_cpu, -X)
    assert_same(on_gpu, -X)


def test_a_loop_stops():
    model = load(counter(), device="cuda")
    with raises(TimeoutError):
        model.run(trips(FOR_EVER), timeout=0.05)
    future = model.run_async(trips(FOR_EVER))
    wait_until(future.running)
    assert future.cancel()
    assert_array_equal(model.run_async(trips(3)).result()["sum"], [3] * 4)


def test_what_is_refused():
    with raises(NotImplementedError, "memory_limit", "cuda"):
        load(NEGATION, device="cuda", memory_limit=1 << 20)
    with raises(NotImplementedError, '"x"', "run_async"):
        load(NEGATION, device="cuda").run_async({"x": up(X)})
    with raises(ValueError, '"y"', "GPU"):
        load(NEGATION, device="cpu").run({"x": X}, out={"y": up(X)})


def test_a_session_and_a_pickle_stay_on_the_gpu():
    providers = tc.get_available_providers()
    session = tc.InferenceSession(NEGATION.SerializeToString(), providers=providers)
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert_array_equal(session.run(None, {"x": X})[0], -X)
    assert_same(pickle.loads(pickle.dumps(session.model)).run({"x": up(X)})["y"], -X)

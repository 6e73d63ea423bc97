"""Timeouts and Ctrl-C stop runs that would take hours, and leave everything usable."""

import contextlib
import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import serving
from helpers import Graph, assert_close, assert_passes_in_child, load, raises, tensor
from serving import FOR_EVER, counter, trips

ZEROS = np.zeros(4, np.float32)


def rows(count):
    return {"total": ZEROS, "x": np.broadcast_to(np.float32(1), (count, 4))}


def recurrent():
    g = Graph()
    x = g.input(np.zeros((1, 1, 1)), shape=["steps", 1, 1], name="x")
    weights = np.zeros((1, 1024, 1)), np.zeros((1, 1024, 1024))
    return g.model(g.RNN(x, *weights, hidden_size=1024, outputs=2)[1])


# name: (model, inputs that take long, inputs that do not, the answer for those)
CASES = {
    "loop": (counter, lambda: trips(FOR_EVER), trips(3), np.full(4, 3)),
    "scan": (serving.scan, lambda: rows(2**37), rows(3), np.full(4, 3)),
    "one_kernel": (
        serving.one_kernel,
        lambda: serving.tokens(300_000),
        serving.tokens(2),
        np.full((1, 1, 2, 16), 0.25),
    ),
    "recurrence": (
        recurrent,
        lambda: {"x": np.zeros((20_000, 1, 1), np.float32)},
        {"x": np.zeros((2, 1, 1), np.float32)},
        np.zeros((1, 1, 1024)),
    ),
}


@contextlib.contextmanager
def signalled(handler):
    """A real SIGINT arrives once this thread has computed for 30 ms."""
    clock = time.pthread_getcpuclockid(threading.get_ident())

    def send(start):
        serving.wait_until(lambda: time.clock_gettime(clock) > start + 0.03)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, handler)
    sender = threading.Thread(target=send, args=[time.clock_gettime(clock)])
    sender.start()
    try:
        yield
    finally:
        sender.join()
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def stopped(how):
    """Gives the options of a run that must be stopped."""
    if how == "timeout":
        with raises(TimeoutError, "timeout of 0.05 s"):
            yield {"timeout": 0.05}
    else:
        with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
            yield {}


@pytest.mark.large
@pytest.mark.parametrize(("how", "threads"), [("timeout", 1), ("timeout", 3), ("ctrl_c", 2)])
@pytest.mark.parametrize("name", CASES)
def test_a_long_run_stops_and_the_model_still_works(name, how, threads):
    proto, long, short, answer = CASES[name]
    model, feeds = load(proto(), threads=threads), long()
    with stopped(how) as options:
        model.run(feeds, **options)
    assert_close(*model.run(short, timeout=3600).values(), answer)


@pytest.mark.large
@pytest.mark.parametrize("how", ["timeout", "ctrl_c"])
def test_run_many_stops_among_requests_that_are_each_short(how):
    model = load(serving.one_kernel())
    requests = [serving.tokens(1000)] * 5000
    with stopped(how) as options:
        model.run_many(requests, **options)
    assert len(model.run_many(requests[:3], timeout=3600)) == 3


@pytest.mark.large
@pytest.mark.parametrize("how", ["timeout", "ctrl_c"])
def test_a_stopped_run_leaves_its_state_as_it_was(how):
    model = load(counter())
    state = model.state({"total": "sum"})
    model.run({"trips": tensor(2)}, state=state)
    with stopped(how) as options:
        model.run({"trips": tensor(FOR_EVER)}, state=state, **options)
    model.run({"trips": tensor(3)}, state=state)
    assert_close(state.values()["total"], np.full(4, 5))


def test_a_handler_that_does_not_raise_may_run_the_model_and_stops_nothing():
    model, seen = load(counter(), threads=1), []

    def handler(*_):
        seen.append(model.run(trips(2))["sum"][0])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()

    with signalled(handler), pytest.raises(KeyboardInterrupt):
        model.run(trips(FOR_EVER))
    assert seen == [2]


def test_ctrl_c_reaches_a_child_that_another_thread_forked():
    model, failures = load(counter()), []

    def in_child():
        with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
            model.run(trips(FOR_EVER))

    def fork():
        try:
            assert_passes_in_child(in_child)
        except AssertionError as failure:
            failures.append(failure)

    thread = threading.Thread(target=fork)
    thread.start()
    thread.join()
    assert not failures


def test_the_range_of_timeouts():
    model = load(counter())
    with raises(TimeoutError):
        model.run(trips(1), timeout=0)
    for timeout in (-1, float("nan")):
        for run in (model.run, model.run_async):
            with raises(ValueError, "timeout", "0 or more"):
                run(trips(1), timeout=timeout)
    assert model.run(trips(1), timeout=float("inf"))["sum"][0] == 1


def test_the_command_line(tmp_path):
    (tmp_path / "m.onnx").write_bytes(counter().SerializeToString())
    np.save(tmp_path / "trips.npy", tensor(FOR_EVER))
    command = ["tilecast", "run", "m.onnx", "--input", "trips=trips.npy", "--timeout", "0.05"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "timeout of 0.05 s" in result.stderr

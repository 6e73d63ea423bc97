"""Model.run_async: futures of concurrent.futures that can be awaited, and cancelled as they run."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent import futures

import numpy as np
import pytest
import serving
import tilecast as tc
from helpers import assert_close, assert_passes_in_child, load, raises, tensor
from serving import FOR_EVER, counter, trips, wait_until

# More than can run at once.
CROWD = 2 * max(os.cpu_count(), tc.get_num_threads()) + 3


@pytest.fixture
def model():
    return load(counter(), threads=1)


@pytest.fixture
def endless(model):
    """Runs that take all of the model's turns, with more that wait."""
    started = [model.run_async(trips(FOR_EVER)) for _ in range(CROWD)]
    wait_until(started[0].running)
    yield started
    for future in reversed(started):
        assert future.cancel()


def test_results_arrive_through_the_standard_functions(noise):
    proto, answer = serving.perceptron(noise)
    model = load(proto)
    inputs = {model.run_async({"x": tensor(x)}): x for x in (noise(n, 128) for n in range(1, 40))}
    for future in futures.as_completed(inputs):
        assert isinstance(future, futures.Future) and not future.cancel()
        assert_close(*future.result().values(), answer(inputs[future]))


def test_an_error_arrives_in_the_future(model):
    future = model.run_async({"trips": tensor(1)})
    assert isinstance(future.exception(), ValueError)
    assert not future.cancel() and not future.cancelled()
    with raises(ValueError, "total", "missing"):
        future.result()


def test_cancelling_a_running_one_frees_its_state_at_once(model):
    state, called = model.state({"total": "sum"}), []
    model.run({"trips": tensor(2)}, state=state)
    future = model.run_async({"trips": tensor(FOR_EVER)}, state=state)
    future.add_done_callback(called.append)
    wait_until(future.running)
    with pytest.raises(TimeoutError):
        future.result(0.01)
    assert future.cancel() and future.cancelled() and future.done() and not future.running()
    model.run({"trips": tensor(3)}, state=state)
    assert_close(state.values()["total"], np.full(4, 5))
    assert futures.wait([future]).done == {future}
    wait_until(lambda: called == [future])
    with pytest.raises(futures.CancelledError):
        future.result()


def test_a_state_moves_on_exactly_when_cancelling_comes_too_late(model):
    state, finished = model.state({"total": "sum"}), 1
    model.run({"trips": tensor(1)}, state=state)
    for pause in range(200):
        future = model.run_async({"trips": tensor(1)}, state=state)
        sum(range(100 * pause))
        finished += not future.cancel()
        assert state.values()["total"][0] == finished


def test_one_that_waits_can_be_cancelled_or_time_out(model, endless):
    waiting, late = model.run_async(trips(1)), model.run_async(trips(1), timeout=0.02)
    assert isinstance(late.exception(), TimeoutError)
    assert not waiting.running() and waiting.cancel()
    assert endless[0].running()


def test_one_model_does_not_hold_up_another(endless):
    assert load(counter()).run_async(trips(2)).result()["sum"][0] == 2


def test_asyncio_awaits_and_cancels(model):
    async def main():
        results = await asyncio.gather(*(model.run_async(trips(n)) for n in range(5)))
        assert [outputs["sum"][0] for outputs in results] == list(range(5))
        future = model.run_async(trips(FOR_EVER))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.02)
        await asyncio.sleep(0)
        assert future.cancelled()

    asyncio.run(main())


def test_a_run_needs_no_reference_to_its_future_model_or_inputs_and_then_holds_none():
    feeds, total, done = trips(20_000), np.zeros(4, np.float32), futures.Future()
    given = weakref.ref(feeds["total"])
    future = load(counter()).run_async(feeds, out={"sum": total})
    future.add_done_callback(lambda future: done.set_result(future.result()["sum"]))
    watched = weakref.ref(future)
    del feeds, future
    gc.collect()
    assert done.result() is total and total[0] == 20_000
    wait_until(lambda: given() is None and watched() is None)


def test_a_child_has_a_queue_of_its_own(model, endless):
    def in_child():
        assert model.run_async(trips(2)).result()["sum"][0] == 2
        assert model.run(trips(3))["sum"][0] == 3
        with raises(ValueError, "before a fork"):
            endless[0].cancel()

    assert_passes_in_child(in_child)


def test_python_exits_cleanly_while_runs_go_on(tmp_path):
    (tmp_path / "m.onnx").write_bytes(counter().SerializeToString())
    script = f"""if True:
        import threading, numpy as np, tilecast as tc
        model = tc.load("m.onnx")
        feeds = lambda n: dict(trips=np.array(n), total=np.zeros(4, "f4"))
        def keep_calling():
            while True:
                model.run(feeds(50))
        threading.Thread(target=keep_calling, daemon=True).start()
        model.run_async(feeds(1000)).result()
        for n in [1] * 200 + [{FOR_EVER}] * 20:
            model.run_async(feeds(n))
        """
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT) == b""


@pytest.mark.native
def test_a_fork_while_futures_report_gives_a_live_child():
    """CPython 3.11's child hangs if it inherits the lock under which a thread's state is made."""

    def fork_often():
        model = load(counter(), threads=1)

        def submit():
            while True:
                for future in [model.run_async(trips(1)) for _ in range(8)]:
                    future.result()

        for _ in range(2):
            threading.Thread(target=submit, daemon=True).start()
        sys.setswitchinterval(1e-4)
        for _ in range(400):
            child = os.fork()
            if child == 0:
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

    assert_passes_in_child(fork_often)

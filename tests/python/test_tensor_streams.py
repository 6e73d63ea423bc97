"""Streams and events: order across streams, memory that others see, and errors."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import tilecast as tc
from helpers import assert_passes_in_child, raises
from tensor_cases import assert_equal, counting


def keep_busy(stream):
    """Queues some milliseconds of work, so that what follows is still pending when it is used."""
    with tc.stream(stream):
        x = tc.ones(400, 400)
        for _ in range(5):
            x @ x
    return stream


def test_a_stream_is_current_in_one_block_of_one_thread():
    stream, seen = tc.Stream(), []
    with tc.stream(stream):
        other = threading.Thread(target=lambda: seen.append(tc.current_stream()))
        other.start()
        other.join()
        with tc.stream(None):
            seen.append(tc.current_stream())
        assert tc.current_stream() == stream
    assert seen == [None, None] and tc.current_stream() is None


def test_reads_and_writes_wait_across_streams():
    t, a = counting(50, 50)
    with tc.stream(keep_busy(tc.Stream())):
        t += 1
        before = t * 2
        copied = t.T.contiguous()
    with tc.stream(tc.Stream()):
        t *= 3
        after = t + before
    t.zero_()
    assert_equal(after, 5 * (a + 1))
    assert_equal(copied, a.T + 1)
    assert_equal(t, 0 * a)


def test_memory_that_others_see_is_read_and_written_at_the_call():
    a, out = np.ones(100, "float32"), np.zeros(100, "float32")
    with tc.stream(keep_busy(tc.Stream())):
        doubled = tc.mul(a, 2)
        a[:] = 0
        tc.add(doubled, 1, out=out)
        assert (out == 3).all()


def test_a_borrowed_table_is_not_copied_for_a_few_rows():
    table = np.ones((2048, 512), "float32")
    with tc.profile() as profile, tc.stream(keep_busy(tc.Stream())):
        rows = tc.asarray(table)[[3, 5]]
        table[3] = 0
        assert rows.amin().item() == 1
    assert profile.bytes_copied == 0


def test_pending_work_keeps_its_memory_from_reuse():
    t, a = counting(30, 40)
    with tc.stream(keep_busy(tc.Stream())):
        total = t.sum(0)
    t = t.T
    assert_equal(t.reshape(-1, reuse_memory=True), a.T.ravel())
    assert_equal(total, a.sum(0))


def test_events_order_and_time_streams():
    first, second = tc.Stream(), tc.Stream()
    start, end, follower = tc.Event(), tc.Event(enable_timing=True), tc.Event()
    with raises(ValueError, "recorded"):
        start.elapsed_time(end)
    start.record(first)
    with tc.stream(keep_busy(first)):
        end.record()
    second.wait_event(end)
    follower.record(second)
    follower.synchronize()
    assert end.query() and first.query() and second.query()
    assert start.elapsed_time(end) > 0 and end.elapsed_time(follower) >= 0


@pytest.mark.parametrize("wait", ["stream", "event", "all", "read"])
def test_an_error_surfaces_once_at_the_wait(wait):
    t, a = counting(4)
    stream, event = tc.Stream(), tc.Event()
    with tc.stream(stream):
        lost = t[[9]] + 1
        fine = t + 1
        event.record()
    waits = {"stream": stream.synchronize, "event": event.synchronize, "all": tc.synchronize}
    with raises(IndexError, "index 9"):
        waits.get(wait, lost.numpy)()
    tc.synchronize()
    assert_equal(fine, a + 1)
    with raises(IndexError, "index 9"):
        lost * 2


def test_a_failed_write_leaves_the_tensor_usable():
    t, a = counting(4)
    with tc.stream(tc.Stream()):
        t[[0, 9]] = 5
    with raises(IndexError, "index 9"):
        t.numpy()
    assert_equal(t, a)


def test_streams_work_after_a_fork():
    stream = keep_busy(tc.Stream())

    def child():
        with tc.stream(stream):
            assert (tc.ones(3) + 1).sum().item() == 6
        tc.synchronize()

    assert_passes_in_child(child)


def test_python_exits_cleanly_with_work_pending():
    program = """
import threading, numpy as np, tilecast as tc
x = tc.asarray(np.ones((300, 300), "float32"), frozen=True)
def forever():
    while True:
        x @ x
threading.Thread(target=forever, daemon=True).start()
with tc.stream(tc.Stream()):
    results = [x @ x for _ in range(20)]
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, timeout=60, check=False
    )
    assert (done.returncode, done.stderr) == (0, b"")

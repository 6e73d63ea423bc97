"""Many callers on one model share its weights, its cores and its memory_limit."""

import gc
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilecast as tc
from helpers import (
    Graph,
    assert_close,
    assert_passes_in_child,
    assert_same_bits,
    load,
    parse,
    raises,
)
from serving import FOR_EVER, counter, trips, wait_until

CALLERS = 16


def allocated():
    return tc.memory_stats()["allocated_bytes"]


def peak_of(work):
    """The most bytes that were allocated at once during `work`, beyond those before it."""
    before = allocated()
    tc.reset_peak_memory_stats()
    work()
    return tc.memory_stats()["peak_bytes"] - before


def from_all_callers(call):
    start = threading.Barrier(CALLERS)
    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(lambda number: (start.wait(), call(number))[1], range(CALLERS)))


def wide_inside():
    """Tiny inputs and outputs around an inner value of n by n."""
    return parse(
        """(float[n] x) => (float y) <int64[1] one = {1}> {
            column = Unsqueeze(x, one)  sums = Add(column, x)  p = Softmax(sums)
            scaled = MatMul(p, x)  y = ReduceMean<keepdims = 0>(scaled) }"""
    )


def ramp(n):
    return {"x": np.linspace(0, 1, n, dtype=np.float32)}


def answer(n):
    x = np.linspace(0, 1, n)
    return np.exp(x) @ x / np.exp(x).sum()


def test_cold_callers_transform_the_weights_once(noise):
    g = Graph()
    proto = g.model(g.Conv(g.input(noise(1, 192, 28, 28)), noise(192, 192, 3, 3), pads=[1] * 4))
    alone, shared = load(proto), load(proto)
    for_one = peak_of(lambda: alone.plan(g.feeds))
    assert for_one > 192 * 192 * 16 * 4, "Winograd's filters"
    assert peak_of(lambda: from_all_callers(lambda _: shared.plan(g.feeds))) < 1.1 * for_one


def test_no_more_threads_compute_than_there_are_cores():

    def on_one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        tc.set_num_threads(1)
        model = load(wide_inside())
        arena = model.plan(ramp(1500))["arena_bytes"]
        results = []
        peak = peak_of(lambda: results.extend(from_all_callers(lambda _: model.run(ramp(1500)))))
        assert arena <= peak < 2 * arena, "each that computes has an arena"
        for outputs in results:
            assert_close(outputs["y"], answer(1500))

    assert_passes_in_child(on_one_core)


def test_those_who_wait_sleep_and_can_time_out():
    def on_one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        tc.set_num_threads(1)
        model = load(counter())
        model.run(trips(1))
        blocker, before = model.run_async(trips(FOR_EVER)), time.process_time()
        wait_until(lambda: time.process_time() > before + 0.05)

        def wait(_):
            start = time.thread_time()
            with raises(TimeoutError):
                model.run(trips(1), timeout=0.2)
            return time.thread_time() - start

        assert sum(from_all_callers(wait)) < 0.1
        assert blocker.cancel() and model.run(trips(2))["sum"][0] == 2

    assert_passes_in_child(on_one_core)


@pytest.mark.parametrize("arenas", [1, 1.9])
def test_memory_limit_bounds_the_arenas_of_all_callers(arenas):
    sizes = [300, 700, 500, 16]
    limit = int(arenas * load(wide_inside()).plan(ramp(700))["arena_bytes"])
    model = load(wide_inside(), memory_limit=limit)

    def call(number):
        for n in np.roll(sizes, number):
            assert_close(model.run(ramp(n))["y"], answer(n))
        for n, outputs in zip(sizes * 2, model.run_many(map(ramp, sizes * 2)), strict=True):
            assert_close(outputs["y"], answer(n))
        assert_close(model.run_async(ramp(700)).result()["y"], answer(700))

    # Each arena is whole pages.
    assert limit / 2 < peak_of(lambda: from_all_callers(call)) <= limit + (64 << 10)


def test_a_plan_that_can_never_fit_is_an_error():
    needed = load(wide_inside()).plan(ramp(700))["arena_bytes"]
    model = load(wide_inside(), memory_limit=needed - 1)
    with raises(MemoryError, needed, "memory_limit", needed - 1):
        model.run(ramp(700))
    assert_close(model.run(ramp(600))["y"], answer(600))
    with raises(MemoryError, "bucket", "700", "memory_limit"):
        load(wide_inside(), memory_limit=needed - 1, buckets={"n": [600, 700]})
    for limit in (0, -1):
        with raises(ValueError, "memory_limit", "above 0"):
            load(wide_inside(), memory_limit=limit)


def test_one_large_call_does_not_keep_its_arena_for_good():
    gc.collect()
    model = load(wide_inside())
    large = model.plan(ramp(1000))["arena_bytes"]
    before = tc.memory_stats()["allocated_bytes"]

    def held_after(size, runs):
        for _ in range(runs):
            assert_close(model.run(ramp(size))["y"], answer(size))
        return tc.memory_stats()["allocated_bytes"] - before

    assert held_after(1000, 1) >= large and held_after(16, 90) >= large
    assert held_after(1000, 1) >= large and held_after(16, 90) >= large
    assert held_after(16, 20) < large / 10


def test_callers_whose_arenas_grow_from_stage_to_stage_never_block_each_other():
    proto = parse(
        """(float[n] all) => (float y) <int64[1] one = {1}, float low = {-1}> {
            keep = Greater(all, low)  x = Compress(all, keep)
            column = Unsqueeze(x, one)  sums = Add(column, x)  p = Softmax(sums)
            scaled = MatMul(p, x)  y = ReduceMean<keepdims = 0>(scaled) }"""
    )
    feeds = {"all": ramp(400)["x"]}
    model = load(proto, memory_limit=load(proto).plan(feeds)["arena_bytes"])
    for results in from_all_callers(lambda _: [model.run(feeds) for _ in range(10)]):
        for outputs in results:
            assert_close(outputs["y"], answer(400))


def test_a_child_gets_the_arena_that_a_thread_of_its_parent_holds():
    feeds = ramp(1000)
    model = load(wide_inside(), memory_limit=load(wide_inside()).plan(feeds)["arena_bytes"])
    expected = model.run(feeds)
    crowd = [model.run_async(feeds) for _ in range(2000)]
    for _ in range(3):
        assert_passes_in_child(lambda: assert_same_bits(model.run(feeds), expected))
    assert sum(future.cancel() for future in reversed(crowd)) > 0


def test_the_command_line_takes_a_limit_with_a_unit(tmp_path):
    (tmp_path / "m.onnx").write_bytes(wide_inside().SerializeToString())

    def run(limit):
        command = ["tilecast", "run", "m.onnx", "--shape", "x=700", "--memory-limit", limit]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert run("8MB").returncode == 0
    assert "memory_limit is 1048576" in run("1MiB").stderr

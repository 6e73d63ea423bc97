"""Results are the same bits on any number of threads, from many callers and after a fork."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import Graph, assert_passes_in_child, assert_same_bits, load, raises
from networks import VOCABULARY, cnn, decoder, encoder, feeds_for

# name: (input shape, graph). Each is large enough to be worth splitting between threads.
WORKLOADS = {
    "matmul": ((131, 300), lambda g, x, noise: g.Gelu(g.MatMul(x, noise(300, 203)))),
    "matmul_one_row": ((1, 2100), lambda g, x, noise: g.MatMul(x, noise(2100, 333))),
    "matmul_deep": ((9, 20000), lambda g, x, noise: g.MatMul(x, g.Transpose(x))),
    "conv": ((1, 48, 23, 23), lambda g, x, noise: g.Conv(x, noise(50, 48, 3, 3), pads=[1] * 4)),
    "depthwise": ((2, 70, 40, 40), lambda g, x, noise: g.Conv(x, noise(70, 1, 3, 3), group=70)),
    "pool": ((2, 70, 40, 40), lambda g, x, noise: g.AveragePool(x, kernel_shape=[3, 3])),
    "elementwise": ((500_009,), lambda g, x, noise: g.Erf(g.Mul(x, g.Sigmoid(x)))),
    "sum_of_all": ((500_009,), lambda g, x, noise: g.ReduceSum(x)),
    "sum_of_columns": ((30_011, 17), lambda g, x, noise: g.ReduceSum(x, [0])),
    "sum_of_rows": ((3, 150_001), lambda g, x, noise: g.ReduceSum(x, [1])),
    "softmax": ((301, 1001), lambda g, x, noise: g.Softmax(x)),
    "layer_norm": ((301, 1001), lambda g, x, noise: g.LayerNormalization(x, noise(1001))),
    "attention": ((1, 3, 150, 32), lambda g, x, noise: g.Attention(x, x, x, is_causal=1)),
}


def assert_repeatable(proto, feeds):
    expected = load(proto, threads=1).run(feeds)
    for threads in (1, 2, 3, 7, None):
        model = load(proto, threads=threads)
        for _ in range(2):
            assert_same_bits(model.run(feeds), expected)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_kernel_repeats_across_thread_counts_and_runs(noise, name):
    g = Graph()
    shape, build = WORKLOADS[name]
    assert_repeatable(g.model(build(g, g.input(noise(*shape)), noise)), g.feeds)


@pytest.mark.parametrize("network", [encoder, decoder, cnn])
def test_a_network_repeats_across_thread_counts_and_runs(rng, network):
    assert_repeatable(network(), feeds_for(network, rng, 3, 61))


@pytest.mark.parametrize("threads", [1, 2])
def test_many_callers_share_a_model_while_some_of_their_runs_fail(rng, threads):
    callers, proto = 6, encoder()
    jobs = [feeds_for(encoder, rng, 1 + i % 3, 5 + 6 * i) for i in range(8)]
    expected = list(map(load(proto).run, jobs))
    model = load(proto, threads=threads)  # Still cold, so the callers also race to plan.
    start = threading.Barrier(callers)

    def call(order):
        start.wait()
        for i in order:
            assert_same_bits(model.run(jobs[i]), expected[i])
            if i == 0:
                with raises(IndexError):
                    model.run({**jobs[0], "ids": jobs[0]["ids"] + VOCABULARY})

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call, rng.integers(len(jobs), size=(callers, 16))))


def test_a_child_uses_an_inherited_model_and_loads_its_own(rng):
    proto, feeds = cnn(), feeds_for(cnn, rng, 2, 64)
    model = load(proto, threads=2)
    expected = model.run(feeds)

    def use():
        assert_same_bits(model.run(feeds), expected)
        assert_same_bits(load(proto, threads=2).run(feeds), expected)

    assert_passes_in_child(use)
    use()


def test_a_fork_while_another_thread_is_running_the_model(rng):
    model, feeds = load(cnn(), threads=2), feeds_for(cnn, rng, 2, 64)
    expected, done = model.run(feeds), threading.Event()

    def run():
        assert_same_bits(model.run(feeds), expected)

    def keep_running():
        while not done.is_set():
            run()

    background = threading.Thread(target=keep_running)
    background.start()
    try:
        for _ in range(5):
            assert_passes_in_child(run)
        assert background.is_alive(), "a run in the parent failed"
    finally:
        done.set()
        background.join()

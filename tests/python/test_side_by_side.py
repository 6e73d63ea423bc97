"""Requests that run together, and small steps that do, each give what they give alone."""

import numpy as np
import pytest
from helpers import Graph, assert_same_bits, load, raises
from networks import cnn, decoder, encoder, feeds_for


@pytest.mark.parametrize("network", [encoder, decoder, cnn])
def test_each_request_gets_its_own_answer(rng, network):
    model = load(network(), threads=3)
    requests = [feeds_for(network, rng, rng.integers(1, 3), rng.integers(8, 40)) for _ in range(20)]
    for feeds, outputs in zip(requests, model.run_many(requests), strict=True):
        assert_same_bits(outputs, model.run(feeds))
    assert model.run_many([]) == []


def test_requests_whose_shapes_depend_on_data():
    g = Graph()
    x, end = g.input(np.arange(9.0)), g.input([1])
    y = g.Neg(g.Slice(x, [0], g.Add(end, [1])))
    requests = [{**g.feeds, end: np.array([n])} for n in (-1, 4, 2)]
    results = load(g.model(y)).run_many(requests)
    assert [r[y].tolist() for r in results] == [[], [0, -1, -2, -3, -4], [0, -1, -2]]


def test_a_bad_request_is_an_error_and_the_model_carries_on(rng):
    model, good = load(encoder()), feeds_for(encoder, rng, 1, 9)
    with raises(IndexError, "Gather", 999):
        model.run_many([good, {**good, "ids": np.full((1, 9), 999)}])
    assert_same_bits(model.run_many([good])[0], model.run(good))


def test_independent_steps_share_no_memory(noise):
    g = Graph()
    x = g.Softmax(g.input(noise(96, 96)))
    branches = [g.node(op, x) for op in ("Neg", "Abs", "Floor", "Ceil", "Sqrt", "Relu")]
    model = g.model(*(g.ReduceSum(branch, [1]) for branch in branches))
    apart = load(model, threads=4, disable=["parallel_steps"])
    together = load(model, threads=4)
    for _ in range(20):
        assert_same_bits(together.run(g.feeds), apart.run(g.feeds))


@pytest.mark.parametrize("skip_images", [1, 5])
def test_a_large_batch_goes_through_a_block_in_parts(noise, skip_images):
    g = Graph()
    x = g.input(noise(5, 8, 64, 64), shape=["batch", 8, 64, 64])
    wide = g.Relu(g.Conv(x, noise(96, 8, 1, 1), noise(96)))
    mixed = g.Conv(wide, noise(96, 1, 3, 3), group=96, pads=[1] * 4)
    skip = g.input(noise(skip_images, 8, 64, 64))
    model = g.model(g.Add(g.Conv(mixed, noise(8, 96, 1, 1)), skip))
    parts, whole = load(model), load(model, disable=["depth_first"])
    assert_same_bits(parts.run(g.feeds), whole.run(g.feeds))
    assert parts.plan(g.feeds)["arena_bytes"] < 0.6 * whole.plan(g.feeds)["arena_bytes"]


@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1] * 4},
        {"pads": [0, 1, 2, 0], "strides": [2, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 1], "dilations": [2, 1]},
    ],
    ids=["same", "strided", "dilated"],
)
def test_a_large_image_goes_through_a_block_in_bands(noise, window):
    g = Graph()
    wide = g.Relu(g.Conv(g.input(noise(2, 3, 203, 96)), noise(96, 3, 3, 3), pads=[1] * 4))
    mixed = g.Conv(wide, noise(96, 1, 3, 3), noise(96), group=96, **window)
    rows = 203 if "strides" not in window else 102
    model = g.model(g.Mul(g.Conv(mixed, noise(8, 96, 1, 1)), g.input(noise(rows, 1))))
    whole = load(model, disable=["depth_first"])
    for threads in (1, 3):
        assert_same_bits(load(model, threads=threads).run(g.feeds), whole.run(g.feeds))
    arena = load(model, threads=1).plan(g.feeds)["arena_bytes"]
    assert arena < 0.3 * whole.plan(g.feeds)["arena_bytes"]

"""Models and tensors pickle, with their options, and out of band under protocol 5."""

import copy
import multiprocessing
import pickle
from operator import methodcaller

import numpy as np
import pytest
import tilecast as tc
from helpers import assert_same_bits, load, parse, raises, tensor
from networks import cnn, encoder, feeds_for
from numpy.testing import assert_array_equal


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fast"}, {"optimize": False}, {"disable": ["winograd", "epilogue"]}],
)
def test_a_model_keeps_its_kernels_and_its_bits(rng, options):
    model, feeds = load(cnn(), **options), feeds_for(cnn, rng, 2, 48)
    for twin in (round_trip(model), copy.deepcopy(model), tc.load(model.to_bytes())):
        assert twin.plan(feeds) == model.plan(feeds)
        assert_same_bits(twin.run(feeds), model.run(feeds))


def test_a_model_keeps_the_options_that_a_file_does_not(rng):
    twin = round_trip(round_trip(load(cnn(), threads=3, memory_limit=4096)))
    assert twin.threads == 3
    with raises(MemoryError, 4096):
        twin.run(feeds_for(cnn, rng, 2, 48))


def test_a_model_without_a_thread_count_takes_that_of_the_place_where_it_arrives():
    pickled, before = pickle.dumps(load(cnn())), tc.get_num_threads()
    tc.set_num_threads(before + 1)
    try:
        assert pickle.loads(pickled).threads == before + 1
    finally:
        tc.set_num_threads(before)


def test_a_mapped_model_arrives_in_another_process_without_its_file(rng, tmp_path):
    path, feeds = tmp_path / "model.tcm", feeds_for(encoder, rng, 2, 9)
    original = load(encoder())
    original.save(path)
    assert original.to_bytes() == path.read_bytes()
    model = tc.load(path, mmap=True)
    path.unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same_bits(pool.apply(methodcaller("run", feeds), [model]), original.run(feeds))


def test_the_bulk_travels_out_of_band_and_is_not_needed_afterwards(noise):
    weights = tensor(noise(300, 200))
    model = load(parse("(float[1] x) => (float[300,200] y) { y = Add(x, w) }", {"w": weights}))
    buffers = []
    pickled = pickle.dumps((model, tc.tensor(weights)), 5, buffer_callback=buffers.append)
    assert len(pickled) < 1000 and len(buffers) == 2
    received = [bytearray(buffer) for buffer in buffers]
    twin, values = pickle.loads(pickled, buffers=received)
    for buffer in received:
        buffer[:] = bytes(len(buffer))
    assert_array_equal(twin.run({"x": np.zeros(1, np.float32)})["y"], weights)
    assert_array_equal(values, weights)

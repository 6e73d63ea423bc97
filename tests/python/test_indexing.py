"""Operators that select, scatter, join or pad, against NumPy for each element size."""

import numpy as np
import pytest
from helpers import EXACT, Graph, check, load, raises, sample

SHAPE = (4, 5, 19)
each_axis = pytest.mark.parametrize("axis", [0, 1, -1])
either_index_type = pytest.mark.parametrize("index_type", ["int32", "int64"])


@pytest.fixture(params=["uint8", "float16", "float32", "int64", "transposed"])
def data(request, rng):
    """A graph, the name of a value of SHAPE in it, and that value's contents."""
    g = Graph()
    if request.param == "transposed":
        v = sample(rng, "float32", *SHAPE)
        return g, g.Transpose(g.input(v.T)), v
    v = sample(rng, request.param, *SHAPE)
    return g, g.input(v), v


@each_axis
@either_index_type
def test_gather(rng, data, axis, index_type):
    g, x, v = data
    expected = {}
    for shape in [(), (1,), (37,), (2, 3), (0,)]:
        i = rng.integers(-SHAPE[axis], SHAPE[axis], shape, index_type)
        for constant in (False, True):
            expected[g.Gather(x, g.operand(i, constant), axis=axis)] = v.take(i, axis)
    check(g, expected, EXACT)


@each_axis
@either_index_type
def test_gather_elements_with_fewer_or_more_indices_than_data(rng, data, axis, index_type):
    g, x, v = data
    shape = [3, 4, 17]
    shape[axis] = 23
    i = rng.integers(-SHAPE[axis], SHAPE[axis], shape, index_type)
    where = list(np.indices(shape))
    where[axis] = i
    check(g, {g.GatherElements(x, g.input(i), axis=axis): v[tuple(where)]}, EXACT)


@pytest.mark.parametrize(("batch_dims", "depth"), [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2)])
def test_gather_nd(rng, data, batch_dims, depth):
    g, x, v = data
    sizes = np.array(SHAPE[batch_dims : batch_dims + depth])
    i = rng.integers(-sizes, sizes, (4, 7, depth))
    batch = [np.arange(4)[:, None]] * batch_dims
    expected = v[(*batch, *np.moveaxis(i, -1, 0))]
    check(g, {g.GatherND(x, g.input(i), batch_dims=batch_dims): expected}, EXACT)


@each_axis
def test_scatter_elements_leaves_its_source_intact(rng, data, axis):
    g, x, v = data
    i = rng.random(SHAPE).argsort(axis).take([0, 1], axis) - SHAPE[axis]
    updates, expected = sample(rng, v.dtype.name, *i.shape), v.copy()
    np.put_along_axis(expected, i, updates, axis)
    y = g.ScatterElements(x, g.input(i), g.input(updates), axis=axis)
    check(g, {y: expected, g.Identity(x): v}, EXACT)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_scatter_nd_leaves_its_source_intact(rng, data, depth):
    g, x, v = data
    where = np.unravel_index(rng.permutation(np.prod(SHAPE[:depth]))[:3], SHAPE[:depth])
    updates, expected = sample(rng, v.dtype.name, 3, *SHAPE[depth:]), v.copy()
    expected[where] = updates
    y = g.ScatterND(x, g.input(np.stack(where, -1)), g.input(updates))
    check(g, {y: expected, g.Identity(x): v}, EXACT)


@each_axis
def test_concat_of_repeated_constant_and_empty_parts(data, axis):
    g, x, v = data
    part, empty = v.take([1], axis), v.take([], axis)
    y = g.Concat(x, part, g.input(empty), x, axis=axis)
    check(g, {y: np.concatenate([v, part, v], axis)}, EXACT)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(data, mode):
    g, x, v = data
    expected = {
        g.Pad(x, [0, 2, 3, 1, 0, 4], mode=mode): np.pad(v, [(0, 1), (2, 0), (3, 4)], mode),
        g.Pad(x, [1, 2], None, [-2], mode=mode): np.pad(v, [(0, 0), (1, 2), (0, 0)], mode),
    }
    check(g, expected, EXACT)


def test_pad_crops_where_negative_and_takes_a_fill_value(data):
    g, x, v = data
    expected = np.pad(v[1:, :, :-3], [(0, 0), (0, 2), (1, 0)], constant_values=7)
    check(g, {g.Pad(x, [-1, 0, 1, 0, 2, -3], g.input(7, v.dtype)): expected}, EXACT)


def test_tile_and_trilu(data):
    g, x, v = data
    expected = {g.Tile(x, repeats): np.tile(v, repeats) for repeats in ([2, 1, 3], [1, 0, 1])}
    for k in (-9, -1, 0, 2, 30):
        expected |= {g.Trilu(x, k): np.triu(v, k), g.Trilu(x, k, upper=0): np.tril(v, k)}
    check(g, expected, EXACT)


def test_embedding_lookup(rng, noise):
    g = Graph()
    table, ids = noise(500, 96), rng.integers(500, size=(3, 200))
    check(g, {g.Gather(table, g.input(ids)): table[ids]}, EXACT)


@pytest.mark.parametrize("bad", [17, -18, 2**32 + 1])
@pytest.mark.parametrize(
    ("op", "updates"),
    [
        ("Gather", []),
        ("GatherElements", []),
        ("GatherND", []),
        ("ScatterElements", [np.ones((2, 1))]),
        ("ScatterND", [np.ones((2, 3))]),
    ],
)
def test_an_index_out_of_range_is_named_with_the_size_and_the_node(op, updates, bad):
    g = Graph()
    y = g.node(op, g.input(np.zeros((17, 3))), g.input([[0], [bad]]), *updates)
    model = load(g.model(y))
    with raises(IndexError, bad, 17, y):
        model.run(g.feeds)

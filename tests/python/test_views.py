"""Chains of views against an index array that NumPy puts through the same steps."""

import numpy as np
import pytest
from helpers import DTYPES, EXACT, Graph, check, sample


def transpose(g, rng, x, v):
    order = rng.permutation(v.ndim).tolist()
    return g.Transpose(x, perm=order), v.transpose(order)


def reshape(g, rng, x, v):
    shape, rest = [], v.size
    for _ in range(rng.integers(4)):
        shape.append(int(rng.choice([n for n in range(1, 13) if rest % n == 0])))
        rest //= shape[-1]
    shape.insert(rng.integers(len(shape) + 1), -1)
    return g.Reshape(x, shape), v.reshape(shape)


def flatten(g, rng, x, v):
    axis = int(rng.integers(v.ndim + 1))
    return g.Flatten(x, axis=axis), v.reshape(np.prod(v.shape[:axis], dtype=int), -1)


def strided_slice(g, rng, x, v):
    axis, step = int(rng.integers(v.ndim)), int(rng.choice([-2, -1, 1, 2, 3]))
    size = v.shape[axis]
    skipped = int(rng.integers((size + 1) // 2))
    start, end = (skipped, size) if step > 0 else (-1 - skipped, -1 - size)
    return g.Slice(x, [start], [end], [axis], [step]), v.take(range(size)[start:end:step], axis)


def split(g, rng, x, v):
    axis = int(np.argmax(v.shape))
    size, part = v.shape[axis], rng.integers(2)
    if size == 1:
        return g.Identity(x), v
    parts = g.Split(x, [size // 2, size - size // 2], axis=axis, outputs=2)
    return parts[part], np.split(v, [size // 2], axis)[part]


def expand(g, rng, x, v):
    axis = int(rng.integers(v.ndim + 1))
    v = np.expand_dims(v, axis).repeat(2, axis)
    return g.Expand(g.Unsqueeze(x, [axis]), v.shape), v


def squeeze(g, rng, x, v):
    return g.Unsqueeze(g.Squeeze(x), [-1]), v.squeeze()[..., None]


@pytest.mark.parametrize("seed", range(100))
def test_random_chain(rng, seed):
    g = Graph()
    v = np.arange(4 * 6 * 5 * 6).reshape(4, 6, 5, 6)
    x = g.input(v, ["float32", "int64"][seed % 2])
    if seed % 4 > 1:  # A kernel's result, unlike an input, has strides that the planner chooses.
        x, v = g.Neg(x), -v
    views = [transpose, transpose, reshape, reshape, flatten, strided_slice, split, expand, squeeze]
    for view in rng.choice(views, 6):
        x, v = view(g, rng, x, v)
    check(g, {x: v}, EXACT)
    check(g, {g.Add(x, x): 2 * v, g.ReduceMax(x, [-1], keepdims=0): v.max(-1)}, EXACT)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 67, 131), (3, 16, 32), (2, 3, 1000), (2, 300, 257)], ids=str)
def test_transposing_copy_of_each_element_size(rng, shape, dtype):
    g = Graph()
    v = sample(rng, dtype, *shape)
    x = g.input(v, dtype)
    check(g, {g.Transpose(x, perm=[0, 2, 1]): v.swapaxes(1, 2), g.Transpose(x): v.T}, EXACT)


def test_a_value_meets_its_own_transpose(noise):
    g = Graph()
    v = noise(131, 131)
    x = g.Neg(g.input(v))
    check(g, {g.Abs(g.Sub(x, g.Transpose(x))): np.abs(v - v.T)})

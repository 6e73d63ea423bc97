"""Seeded chains of views, deferred copies, writes and operators, followed step by step in NumPy."""

import contextlib

import numpy as np
import pytest
import tilecast as tc
from numpy.lib.stride_tricks import sliding_window_view
from tensor_cases import as_view, assert_equal, random_shape, random_subscript, regrouped
from test_memory import guarded

# Each step takes a tensor and the array that mirrors it, and gives a new pair or nothing. Values
# stay small whole numbers, so that every order of summation gives the same bits.


def permute(rng, t, a):
    order = tuple(rng.permutation(a.ndim))
    return t.permute(order), a.transpose(order)


def reshape(rng, t, a):
    shape = regrouped(rng, a.size)
    result = a.reshape(shape)
    is_view = a.size == 0 or np.shares_memory(result, a)
    return t.reshape(shape), result if is_view else result.copy()


def flip(rng, t, a):
    axes = tuple(int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(0, 3)])
    return t.flip(axes), np.array(np.flip(a, axes), order="C")


def subscript(rng, t, a):
    key = random_subscript(rng, a.shape)
    return t[key], as_view(a, key)


def gather(rng, t, a):
    key = random_subscript(rng, a.shape, arrays=True)
    return t[key].clone(memory_format=tc.contiguous_format), np.array(a[key], order="C")


def expand(rng, t, a):
    shape = (2, *(3 if n == 1 else n for n in a.shape))
    return t.expand(shape), np.broadcast_to(a, shape)


def unfold(rng, t, a):
    if a.ndim == 0 or a.shape[-1] < 2:
        return None
    return t.unfold(-1, 2, 1), sliding_window_view(a, 2, -1)


def diagonal(rng, t, a):
    if a.ndim < 2:
        return None
    arguments = (int(rng.integers(-2, 3)), *(int(n) for n in rng.permutation(a.ndim)[:2]))
    return t.diagonal(*arguments), a.diagonal(*arguments)


def other_operand(rng, shape, dtype):
    """Often a deferred copy, with axes that are grouped in its own way."""
    a = rng.integers(-3, 4, regrouped(rng, int(np.prod(shape)))).astype(dtype)
    return tc.tensor(a).T.reshape(shape), a.T.reshape(shape)


def combine(rng, t, a):
    u, b = other_operand(rng, a.shape[rng.integers(0, a.ndim + 1) :], a.dtype)
    return (t + u).contiguous(), np.array(a + b, order="C")


def reduce(rng, t, a):
    axes = tuple(int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(1, 3)])
    keep = bool(rng.integers(2))
    result = t.sum(axis=axes, keepdims=keep, dtype=a.dtype) % 7
    return result.contiguous(), np.array(
        a.sum(axes, a.dtype, keepdims=keep) % 7, a.dtype, order="C"
    )


def multiply(rng, t, a):
    if a.ndim == 0 or a.dtype != np.float32:
        return None
    batch = a.shape[:-2] if rng.integers(2) else ()
    u, b = other_operand(rng, (*batch, a.shape[-1], int(rng.choice([1, 4, 6]))), a.dtype)
    return ((t @ u) % 7).contiguous(), np.array((a @ b) % 7, order="C")


def assign(rng, t, a):
    key = random_subscript(rng, a.shape, arrays=bool(rng.integers(2)))
    if a.flags.writeable:
        t[key], a[key] = (9, 9) if rng.integers(2) else other_operand(rng, a[key].shape, a.dtype)


def add_overlapping(rng, t, a):
    if a.flags.writeable:
        key = tuple(slice(None, None, int(rng.choice([1, -1]))) for _ in a.shape)
        t += t[key].T.reshape(t.shape)
        a += a[key].T.reshape(a.shape)
        t %= 11
        a %= 11


VIEWS = [permute, permute, reshape, reshape, reshape, flip, subscript, subscript]
STEPS = [*VIEWS, expand, unfold, diagonal, gather, combine, reduce, multiply, assign]
STEPS += [add_overlapping]


def follow(rng, t, a, streams):
    pairs, names = [(t, a)], []
    for _ in range(10):
        step = STEPS[rng.integers(len(STEPS))]
        t, a = pairs[-1 if rng.random() < 0.7 else rng.integers(len(pairs))]
        names.append(f"{step.__name__}{a.shape}")
        with tc.stream(streams[rng.integers(len(streams))]):
            pair = step(rng, t, a) if a.ndim < 6 and a.size < 2000 else None
        if pair is not None:
            pairs.append(pair)
    for t, a in pairs:
        assert_equal(t, a, " ".join(names))


@pytest.mark.parametrize("dtype", ["float32", "int16", "float64"])
@pytest.mark.parametrize("memory", ["owned", "borrowed", "frozen", "streams"])
def test_chains_equal_numpy(rng, dtype, memory):
    streams = [None, tc.Stream(), tc.Stream()] if memory == "streams" else [None]
    for _ in range(200 if dtype == "float32" else 40):
        shape = random_shape(rng, (0, 1, 2, 3) if rng.random() < 0.1 else (1, 2, 2, 3, 4, 6))
        a = rng.integers(-5, 6, shape).astype(dtype)
        shared = memory in ("borrowed", "frozen")
        t = tc.asarray(a.copy(), frozen=memory == "frozen") if shared else tc.tensor(a)
        follow(rng, t, a, streams)


@pytest.mark.parametrize("at_end", [False, True])
def test_chains_beside_a_guard_page(rng, at_end):
    for _ in range(100):
        a = rng.integers(-5, 6, random_shape(rng, (1, 3, 4, 5, 17), (1, 4))).astype("float32")
        placed = guarded(a, at_end)
        placed.flags.writeable = a.flags.writeable = False
        follow(rng, tc.asarray(placed, frozen=True), a, [None])


def test_views_are_possible_exactly_where_numpy_shares(rng):
    refused = 0
    for _ in range(500):
        a = np.zeros(random_shape(rng, ranks=(1, 5)), "uint8")
        t, a = subscript(rng, *permute(rng, tc.asarray(a), a))
        shape = regrouped(rng, a.size)
        shares = a.size == 0 or np.shares_memory(a.reshape(shape), a)
        refused += not shares
        with (
            contextlib.nullcontext() if shares else pytest.raises(ValueError, match=r"axes \d and")
        ):
            assert t.view(shape).shape == shape
    assert refused > 20


def test_shares_memory_is_exact(rng):
    t, a = tc.zeros(4, 6, 6), np.zeros((4, 6, 6))
    for _ in range(500):
        (u, b), (v, c) = (subscript(rng, *permute(rng, t, a)) for _ in range(2))
        assert tc.shares_memory(u, v) == np.shares_memory(b, c)


def test_a_write_is_refused_exactly_where_elements_coincide(rng):
    t = tc.zeros(200)
    for _ in range(300):
        shape, strides = rng.integers(1, 5, 3), rng.integers(-7, 8, 3)
        places = np.tensordot(strides, np.indices(shape), 1)
        distinct = len(np.unique(places)) == places.size
        with contextlib.nullcontext() if distinct else pytest.raises(ValueError, match="one place"):
            t.as_strided(shape, strides, 100).fill_(1)


def test_copies_in_place_equal_numpy(rng):
    for _ in range(300):
        shape = random_shape(rng, (1, 2, 3, 7, 16, 40, 331, 409), (2, 5))
        if np.prod(shape) > 200_000:
            continue
        a = rng.integers(0, 100, shape).astype(rng.choice(["uint8", "int16", "float32", "int64"]))
        t, a = subscript(rng, *permute(rng, tc.tensor(a), a))
        result = t.reshape(-1, reuse_memory=True)
        assert not result.is_deferred
        assert_equal(result, a.reshape(-1))


def test_more_than_two_to_the_31_elements():
    # Untouched pages of zeros take no memory.
    a = np.zeros((2**16 + 1, 2**15), "uint8")
    t = tc.asarray(a, frozen=True)
    t[-1, -3:] = [1, 2, 3]
    t.view(-1)[2**31 + 1] += 7
    assert t.numel() == a.size > 2**31
    assert a[-1, :3].tolist() == [0, 7, 0]
    assert_equal(t[[0, -1], -2:], a[[0, -1], -2:])
    assert_equal(t.flip(0, 1).view(-1)[:4] * 2, np.array([6, 4, 2, 0], "uint8"))
    assert_equal(t.T.reshape(-1)[2**16 :: 2**16 + 1].sum(), np.array(13))
    assert t.amax().item() == 7

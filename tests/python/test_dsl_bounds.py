"""An index that can leave its tensor is refused at build, and one that cannot is accepted."""

import contextlib
import operator

import numpy as np
import pytest
from helpers import raises
from tilecast import dsl

# The result's size and the index, for a tensor of size n.
INSIDE = [
    "n, n - 1 - i",
    "n - 2, i + 2",
    "n // 2, 2 * i + 1",
    "(n + 1) // 2, 2 * i",
    "(n - 3) // 2 + 1, 2 * i + 2",
    "2 * n, i // 2",
    "3 * n, i % n",
    "n * n, i // n",
    "n, (i - 1) % n",
    "n, minimum(i + 1, n - 1)",
    "n, clip(i - 2, 0, n - 1)",
    "n - 1, abs(i - 1)",
    "n, where(i == 0, n - 1, i - 1)",
    "2 * n - 1, where(i < n, i, 2 * n - 2 - i)",
    "minimum(n, 4), i",
    "4, n - 1",
]
OUTSIDE = [
    "n, i + 1",
    "n, i - 1",
    "n, n - i",
    "n + 1, i",
    "n // 2 + 1, 2 * i",
    "2 * n + 1, i // 2",
    "n, i * i",
    "n, minimum(i + 1, n)",
    "n, where(i > 1, i - 3, i)",
    "4, n",
]


def compile_case(text, n, library):
    names = {name: getattr(library, name) for name in ("minimum", "clip", "where")} | {"n": n}
    return eval(text, names | {"i": 0})[0], lambda i: eval(text, names | {"i": i})[1]


def build(text, n):
    x = dsl.placeholder(n, name="x")
    size, index = compile_case(text, x.shape[0], dsl)
    return dsl.build(x, dsl.compute(size, lambda i: x[index(i)], name="y"))


@pytest.mark.parametrize("n", [9, "n"])
@pytest.mark.parametrize("text", INSIDE)
def test_indices_that_stay_inside(text, n):
    op = build(text, n)
    for length in [9] if n == 9 else [3, 4, 9]:
        a = np.arange(length, dtype=np.float32)
        size, index = compile_case(text, length, np)
        assert op(a).tolist() == [index(i) for i in range(size)]


@pytest.mark.parametrize("n", [8, "n"])
@pytest.mark.parametrize("text", OUTSIDE)
def test_indices_that_can_leave(text, n):
    with raises(IndexError, "y = x[", "can leave x"):
        build(text, n)


def test_sizes_that_are_not_proved_equal():
    a, b = dsl.placeholder("n", name="a"), dsl.placeholder("m", name="b")
    with raises(IndexError, "b[i] can leave b", "of size m", "0 <= i < n"):
        dsl.build([a, b], dsl.compute("n", lambda i: a[i] + b[i]))
    x, w, k = dsl.placeholder((4, 8)), dsl.placeholder((7, 4), name="w"), dsl.reduce_axis(8)
    with raises(IndexError, "w[k, j] can leave w"):
        dsl.build([x, w], dsl.compute((4, 4), lambda i, j: dsl.sum(x[i, k] * w[k, j], k)))


def test_a_guard_covers_only_its_own_side():
    x = dsl.placeholder("n", name="x")
    for formula in [
        lambda i: dsl.where(i > 0, 0, x[i - 1]),
        lambda i: dsl.where(i > 0, x[i - 2], 0),
        lambda i: dsl.where((i > 0) | (x[i] > 0), x[i - 1], 0),
        lambda i: dsl.where(i > 0, y := x[i - 1], 0) + y,
    ]:
        with raises(IndexError, "can leave x"):
            dsl.build(x, dsl.compute("n", formula))
    op = dsl.build(x, dsl.compute("n", lambda i: dsl.where(i == 0, x[i], x[i] - x[i - 1])))
    assert op(np.float32([1, 4, 9])).tolist() == [1, 3, 5]


def test_positions_from_floats_and_empty_tensors():
    x = dsl.placeholder(8, name="x")
    with raises(IndexError, "can leave x", "can be 9"):
        dsl.build(x, dsl.compute(8, lambda i: x[(i * 1.5).astype("int64")]))
    x = dsl.placeholder("n", name="x")
    last = dsl.build(x, dsl.compute((), lambda: x[x.shape[0] - 1]))
    with raises(IndexError, "x[n - 1]"):
        last(np.float32([]))


def random_index(rng, depth):
    """A function of the library, an axis and a size."""
    if depth == 0:
        number = int(rng.integers(-2, 4))
        return rng.choice([lambda _, i, n: i, lambda _, i, n: n, lambda _, i, n: i * 0 + number])
    a, b, c = (random_index(rng, rng.integers(depth)) for _ in range(3))
    step = int(rng.integers(1, 4))
    arithmetic = rng.choice([operator.add, operator.sub, operator.mul])
    scaling = rng.choice([operator.floordiv, operator.mod])
    return rng.choice(
        [
            lambda *at: arithmetic(a(*at), b(*at)),
            lambda *at: scaling(a(*at), step),
            lambda *at: at[0].minimum(a(*at), b(*at)),
            lambda *at: at[0].maximum(a(*at), b(*at)),
            lambda *at: at[0].where(a(*at) < b(*at), c(*at), a(*at)),
        ]
    )


def test_random_guarded_indices_are_right_or_refused(rng):
    x = dsl.placeholder("n")
    n = x.shape[0]
    accepted = 0
    for _ in range(400):
        index, bound = random_index(rng, 3), random_index(rng, 2)

        def formula(i, index=index, bound=bound):
            at = index(dsl, i, n)
            return dsl.where((at >= 0) & (at < bound(dsl, i, n)), x[at], -1)

        op = None
        with contextlib.suppress(IndexError):
            op = dsl.build(x, dsl.compute(n, formula))
            accepted += 1
        for size in (1, 2, 7) if op else ():
            i = np.arange(size)
            at = index(np, i, size) + 0 * i
            expected = np.where((at >= 0) & (at < bound(np, i, size)), at, -1)
            assert op(i.astype(np.float32)).tolist() == expected.tolist()
    assert accepted > 100


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: dsl.compute(n - 5, lambda i: i),
        lambda x, n: dsl.compute(n - 5, lambda i: x[i + 5]),
        lambda x, n: dsl.compute(n, lambda i: x[i] + dsl.sum(x[(k := dsl.reduce_axis(n - 5))], k)),
    ],
    ids=["positions", "read", "sum"],
)
def test_a_size_that_turns_out_negative_is_refused(formula):
    x = dsl.placeholder("n", name="x")
    op = dsl.build(x, formula(x, x.shape[0]))
    with raises(ValueError, "-"):
        op(np.ones(4, np.float32))
    assert op(np.ones(5, np.float32)).numel() in (0, 5)
    assert op(np.ones(7, np.float32)).numel() in (2, 7)

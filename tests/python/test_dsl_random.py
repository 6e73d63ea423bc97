"""Random operators of several stages, each written at once in the DSL and in NumPy."""

import math
import operator

import numpy as np
import pytest
from dsl_cases import random_schedule
from tilecast import dsl

SLOTS = 5  # Every axis in scope has a NumPy axis of its own.
MOST_POSITIONS = 100_000
UNARY = [
    (dsl.tanh, np.tanh),
    (dsl.sin, np.sin),
    (abs, abs),
    (operator.neg, operator.neg),
    (lambda x: dsl.exp(-abs(x)), lambda x: np.exp(-abs(x))),
    (lambda x: dsl.sqrt(x**2 + 1), lambda x: np.sqrt(x**2 + 1)),
]
BINARY = [
    *[(f, f) for f in (operator.add, operator.sub, operator.mul, operator.mul)],
    (dsl.maximum, np.maximum),
    (lambda a, b: a / (abs(b) + 1),) * 2,
]


class Writer:
    """A value is a pair: its formula and its NumPy array. So is a tensor, with its sizes' names."""

    def __init__(self, rng):
        self.rng = rng
        self.sizes = {name: self.pick([1, 2, 3, 7, 16, 21, 40, 67]) for name in "abc"}
        self.declared = {n: self.pick([size, dsl.dim(n)]) for n, size in self.sizes.items()}
        self.inputs, self.arrays = [], []
        names = ["abc", *(self.names() for _ in range(3))]
        self.tensors = [self.input(n, rng.standard_normal(self.shape(n)), "f4") for n in names]
        self.positions = {
            n: self.input("a", rng.integers(size, size=self.shape("a")), "i4")
            for n, size in self.sizes.items()
        }

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def names(self):
        return "".join(self.pick("abc") for _ in range(self.pick([1, 1, 2, 2, 2, 3])))

    def shape(self, names):
        return [self.sizes[name] for name in names]

    def input(self, names, values, dtype):
        values = values.astype(dtype, self.pick("CCF"))
        self.arrays.append(self.pick([values, values, values[::-1]]))
        self.inputs.append(dsl.placeholder([self.declared[n] for n in names], dtype))
        return self.inputs[-1], self.arrays[-1].astype(dtype[0] + "8"), names

    def axis(self, term, name, slot):
        along = [-1 if i == slot else 1 for i in range(SLOTS)]
        return term, np.arange(self.sizes[name]).reshape(along), name

    def index(self, name, axes):
        n, size = self.declared[name], self.sizes[name]
        own = [axis for axis in axes if axis[2] == name]
        if not own:
            i, at, other = self.pick(axes)
            if other == "a" and self.rng.random() < 0.5:
                return self.positions[name][0][i], self.positions[name][1][at]
            return self.pick([(0, 0), (n - 1, size - 1), (i % n, at % size)])
        i, at, _ = self.pick([*own, own[-1]])
        rare = [(n - 1 - i, size - 1 - at), (i // 2, at // 2), (dsl.relu(i - 1), (at - 1).clip(0))]
        return self.pick(rare) if self.rng.random() < 0.15 else (i, at)

    def read(self, axes):
        tensor, array, names = self.pick([*self.tensors, *self.tensors[4:] * 2])
        terms, ats = zip(*(self.index(name, axes) for name in names), strict=True)
        if self.rng.random() < 0.9 or isinstance(terms[0], int):
            return tensor[terms], array[ats]
        shifted = tensor[terms[0] - 1, *terms[1:]], array[ats[0] - 1, *ats[1:]]
        return dsl.where(terms[0] > 0, shifted[0], 0.5), np.where(ats[0] > 0, shifted[1], 0.5)

    def reduction(self, axes, depth):
        names = [self.pick("abc") for _ in range(self.pick([1, 1, 1, 2]))]
        inner = list(axes)
        if len(axes) + len(names) > SLOTS:
            return self.read(axes)
        for name in names:
            inner.append(self.axis(dsl.reduce_axis(self.declared[name]), name, len(inner)))
        if math.prod(at.size for _, at, _ in inner) > MOST_POSITIONS:
            return self.read(axes)
        term, array = self.value(inner, depth - 1)
        if self.rng.random() < 0.3:
            factor = self.read(inner)
            term, array = term * factor[0], array * factor[1]
        array = array + 0 * sum(at for _, at, _ in inner[len(axes) :])
        kind = self.pick(["sum", "sum", "mean", "max", "min"])
        total = getattr(dsl, kind)(term, [k for k, _, _ in inner[len(axes) :]])
        expected = getattr(np, kind)(array, tuple(range(len(axes), len(inner))), keepdims=True)
        # Sums are scaled back to about 1, which the tolerance assumes.
        scale = math.prod(self.shape(names)) if kind == "sum" else 1
        return (total, expected) if scale < 8 else (total / (scale + 1), expected / (scale + 1))

    def value(self, axes, depth):
        choice = self.rng.integers(8) if depth > 0 else 0
        if choice == 0:
            return self.read(axes)
        if choice <= 2:
            return self.reduction(axes, depth)
        a = self.value(axes, depth - 1)
        if choice == 3:
            ours, theirs = self.pick(UNARY)
            return ours(a[0]), theirs(a[1])
        b = self.pick([a, (0.75, 0.75), *[self.value(axes, depth - 1)] * 6])
        if choice == 4:
            (i, at, _), (j, other, _) = self.pick(axes), self.pick(axes)
            return dsl.where(i + 1 < 2 * j, a[0], b[0]), np.where(at + 1 < 2 * other, a[1], b[1])
        ours, theirs = self.pick(BINARY)
        return ours(a[0], b[0]), theirs(a[1], b[1])

    def stage(self):
        names, made = self.names(), []

        def formula(*at):
            axes = [self.axis(i, names[slot], slot) for slot, i in enumerate(at)]
            term, array = self.value(axes, self.pick([1, 2, 3]))
            made.append((array + 0 * sum(at for _, at, _ in axes)).reshape(self.shape(names)))
            return term

        stage = dsl.compute([self.declared[name] for name in names], formula)
        self.tensors.append((stage, made[0], names))
        return stage, made[0]


def check_random_operator(seed, jit=False):
    rng = np.random.default_rng(seed)
    writer = Writer(rng)
    stages = [writer.stage() for _ in range(rng.integers(1, 5))]
    outputs = [stage for stage in stages[:-1] if rng.random() < 0.2] + stages[-1:]
    terms = [term for term, _ in outputs]
    schedules = [random_schedule(terms[-1], rng)] if rng.random() < 0.3 else []
    try:
        op = dsl.build(writer.inputs, terms, schedules, jit=jit, threads=2)
    except ValueError as error:
        assert schedules and ("matrix engine's" in str(error) or "at most" in str(error)), seed
        return
    for got, (_, expected) in zip(op(*writer.arrays), outputs, strict=True):
        tolerance = 1e-4 * max(1, np.abs(expected).max())
        assert got.shape == expected.shape, seed
        np.testing.assert_allclose(got, expected, 0, tolerance, err_msg=f"{seed=}")


@pytest.mark.parametrize("start", range(0, 400, 100))
def test_random_operators(start):
    for seed in range(start, start + 100):
        check_random_operator(seed)


def test_random_jitted_operators(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE_DIR", str(tmp_path))
    for seed in range(6):
        check_random_operator(seed, jit=True)

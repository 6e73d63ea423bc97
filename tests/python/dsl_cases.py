"""Operators in the DSL beside their NumPy formulas. Each takes its two sizes."""

import math

import numpy as np
from tilecast import dsl

erf = np.vectorize(math.erf, otypes=[np.float64])


def matrix(rows, columns, name="x", dtype="float32"):
    return dsl.placeholder((rows, columns), dtype, name)


def bias_gelu(n, d):
    x, b = matrix(n, d), dsl.placeholder(d, name="b")
    y = dsl.compute((n, d), lambda i, j: dsl.gelu(x[i, j] + b[j]), name="y")
    return [x, b], y, lambda x, b: (x + b) * (1 + erf((x + b) / math.sqrt(2))) / 2


def rms_norm(n, d):
    x, w, k = matrix(n, d), dsl.placeholder(d, name="w"), dsl.reduce_axis(d)
    squares = dsl.compute(n, lambda i: dsl.sum(x[i, k] * x[i, k], axis=k), name="squares")
    y = dsl.compute(
        (n, d), lambda i, j: x[i, j] * dsl.rsqrt(squares[i] / x.shape[1] + 1e-6) * w[j], name="y"
    )
    return [x, w], y, lambda x, w: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w


def layer_norm(n, d):
    x, k = matrix(n, d), dsl.reduce_axis(d)
    w, b = dsl.placeholder(d, name="w"), dsl.placeholder(d, name="b")
    mean = dsl.compute(n, lambda i: dsl.mean(x[i, k], k), name="mean")
    var = dsl.compute(n, lambda i: dsl.mean((x[i, k] - mean[i]) ** 2, k), name="var")
    y = dsl.compute(
        (n, d), lambda i, j: (x[i, j] - mean[i]) / dsl.sqrt(var[i] + 1e-5) * w[j] + b[j], name="y"
    )

    def reference(x, w, b):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w + b

    return [x, w, b], y, reference


def numpy_softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def softmax(n, d):
    x, k = matrix(n, d), dsl.reduce_axis(d)
    top = dsl.compute(n, lambda i: dsl.max(x[i, k], k), name="top")
    power = dsl.compute((n, d), lambda i, j: dsl.exp(x[i, j] - top[i]), name="power")
    total = dsl.compute(n, lambda i: dsl.sum(power[i, k], k), name="total")
    return [x], dsl.compute((n, d), lambda i, j: power[i, j] / total[i], name="y"), numpy_softmax


def column_softmax(n, d):
    x, k = matrix(n, d), dsl.reduce_axis(n)

    def power(i, j):
        return dsl.exp(x[i, j] - dsl.max(x[k, j], k))

    y = dsl.compute((n, d), lambda i, j: power(i, j) / dsl.sum(power(k, j), k), name="y")
    return [x], y, lambda x: numpy_softmax(x, 0)


def numpy_stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def stencil(n, d):
    x = matrix(n, d)

    def point(i, j):
        return x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2] - 4 * x[i + 1, j + 1]

    return [x], dsl.compute((x.shape[0] - 2, x.shape[1] - 2), point, name="y"), numpy_stencil


def padded_stencil(n, d):
    x = matrix(n, d)

    def at(i, j):
        return dsl.where((i >= 0) & (j >= 0) & (i < x.shape[0]) & (j < x.shape[1]), x[i, j], 0)

    def point(i, j):
        return at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * x[i, j]

    return [x], dsl.compute((n, d), point, name="y"), lambda x: numpy_stencil(np.pad(x, 1))


def distances(n, d):
    a, b, k = matrix(n, 24, "a"), matrix(d, 24, "b"), dsl.reduce_axis(24)
    y = dsl.compute((n, d), lambda i, j: dsl.sqrt(dsl.sum((a[i, k] - b[j, k]) ** 2, k)), name="y")
    return [a, b], y, lambda a, b: np.sqrt(((a[:, None] - b) ** 2).sum(2))


def product(n, d):
    a, b, k = matrix(n, 40, "a"), matrix(40, d, "b"), dsl.reduce_axis(40)
    bias = dsl.placeholder(d, name="bias")
    y = dsl.compute(
        (n, d), lambda i, j: dsl.relu(dsl.sum(a[i, k] * b[k, j], k) + bias[j]), name="y"
    )
    return [a, b, bias], y, lambda a, b, bias: np.maximum(a @ b + bias, 0)


def transposed_sum(n, d):
    a, b = matrix(n, d, "a", "float16"), matrix(d, n, "b", "float16")
    return [a, b], dsl.compute((n, d), lambda i, j: a[i, j] + b[j, i], "y"), lambda a, b: a + b.T


CASES = [
    bias_gelu,
    rms_norm,
    layer_norm,
    softmax,
    column_softmax,
    stencil,
    padded_stencil,
    distances,
    product,
    transposed_sum,
]


def random_schedule(stage, rng):
    s = dsl.Schedule(stage)
    groups = [[axis] for axis in (*stage.axes, *stage.reduce_axes)]
    for _ in range(rng.integers(4)):
        group = groups[rng.integers(len(groups))]
        at = rng.integers(len(group))
        group[at : at + 1] = s.split(group[at], int(rng.choice([1, 3, 16, 50, 1000])))
    turns = rng.permutation([g for g, group in enumerate(groups) for _ in group])
    left = [iter(group) for group in groups]
    s.reorder(*(next(left[g]) for g in turns))
    if stage.axes and rng.random() < 0.7:
        group = groups[rng.integers(len(stage.axes))]
        s.parallel(group[rng.integers(len(group))])
    if rng.random() < 0.5:
        s.vectorize(groups[rng.integers(len(groups))][-1])
    if rng.random() < 0.5:
        s.double_buffer()
    return s


def inputs_for(op, rng, **sizes):
    shapes = op.input_shapes(**sizes)
    return [rng.standard_normal(s).astype(x.dtype) for x, s in zip(op.inputs, shapes, strict=True)]


def assert_matches(op, reference, arrays):
    got = np.asarray(op(*arrays))
    expected = reference(*(x.astype(np.float64) for x in arrays))
    assert got.shape == expected.shape
    tolerance = 4e-3 if got.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


def kernels(function, *arrays):
    """The names of the kernels that a call runs, in order."""
    lines = function._current().explain(arrays).splitlines()
    return [line.split(" -> ")[0] for line in lines if " -> " in line]

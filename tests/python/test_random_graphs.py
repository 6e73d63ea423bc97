"""Seeded random graphs give the float64 answer, with and without rewrites.

Every step is continuous and keeps its values moderate, so rounding can't change an answer much.
"""

import math

import numpy as np
import pytest
from helpers import LONG_SUM, Graph, check
from reference import evaluate


class RandomGraph(Graph):
    """Each step takes the name and the shape of a value, and returns the name of a new one."""

    def __init__(self, rng, noise):
        super().__init__()
        self.rng, self.noise = rng, noise
        self.shapes = {}

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def record(self, x):
        dims = self.model(x).graph.output[0].type.tensor_type.shape.dim
        self.shapes[x] = tuple(dim.dim_value for dim in dims)

    def activate(self, x, shape):
        return self.node(self.pick(["Relu", "Tanh", "Sigmoid", "Gelu", "Neg", "Abs", "Erf"]), x)

    def clamp(self, x, shape):
        return self.Clip(x, self.pick([-1.0, 0.0]), self.pick([0.5, 6.0]))

    def select(self, x, shape):
        return self.Where(self.Greater(x, 0.0), x, self.Mul(x, 0.25))

    def combine(self, x, other):
        operands = self.pick([(x, other), (other, x)])
        return self.node(self.pick(["Add", "Add", "Sub", "Mul", "Max"]), *operands)

    def with_new_operand(self, x, shape):
        shape = [self.pick([1, size]) for size in shape[self.rng.integers(len(shape) + 1) :]]
        return self.combine(x, self.operand(self.noise(*shape), self.pick([True, True, False])))

    def with_earlier_value(self, x, shape):
        def broadcasts(other):
            pairs = zip(shape[::-1], other[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        return self.combine(x, self.pick([y for y, s in self.shapes.items() if broadcasts(s)]))

    def project(self, x, shape):
        depth = shape[-1]
        return self.MatMul(x, self.noise(depth, self.pick([depth, 1, 6, 17])) / math.sqrt(depth))

    def convolve(self, x, shape):
        if len(shape) < 3:
            return self.Unsqueeze(x, [0])
        channels, rank = shape[1], len(shape) - 2
        group, kernel = self.pick([1, channels]), self.pick([1, 3])
        w = self.noise(channels, channels // group, *[kernel] * rank)
        return self.Conv(x, w / math.sqrt(w[0].size), group=group, pads=[kernel // 2] * 2 * rank)

    def normalize(self, x, shape):
        return self.LayerNormalization(x, *self.noise(2, shape[-1]), epsilon=0.25)

    def softmax(self, x, shape):
        return self.Softmax(x, axis=self.pick(range(len(shape))))

    def reduce(self, x, shape):
        return self.node(self.pick(["ReduceMean", "ReduceMax"]), x, [self.pick(range(len(shape)))])

    def transpose(self, x, shape):
        return self.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())

    def reshape(self, x, shape):
        return self.Reshape(x, self.pick([shape[::-1], (-1, shape[-1]), (0, -1)]))

    def reverse(self, x, shape):
        return self.Slice(x, [-1], [-9999], [self.pick(range(len(shape)))], [self.pick([-1, -2])])

    def concatenate(self, x, shape):
        other = self.pick([y for y, s in self.shapes.items() if s == shape])
        return self.Concat(x, other, axis=self.pick(range(len(shape))))

    def grow(self):
        kernels = [self.project, self.convolve, self.normalize, self.softmax, self.reduce]
        elementwise = [self.activate, self.clamp, self.select]
        binary = [self.with_new_operand, self.with_earlier_value]
        moves = [self.transpose, self.reshape, self.reverse, self.concatenate]
        step = self.pick(self.pick([kernels, kernels[:2], elementwise, binary, binary, moves]))
        # Mostly the newest value, which makes chains to fuse; sometimes an older one, which forks.
        values = list(self.shapes)
        x = values[-1] if self.rng.random() < 0.8 else self.pick(values)
        self.record(step(x, self.shapes[x]))


@pytest.mark.parametrize("seed", range(150))
def test_random_graph(rng, noise, seed):
    g = RandomGraph(rng, noise)
    g.record(g.Neg(g.input(noise(*g.pick([(7, 18), (2, 5, 17), (2, 6, 5, 6), (1, 17, 4, 4)])))))
    for _ in range(14):
        g.grow()
    used = {name for node in g.nodes for name in node.input}
    outputs = [x for x in g.shapes if x not in used or rng.random() < 0.1]
    if seed % 2:  # With no sizes declared, a rewrite can't prove what it could before.
        for info in g.inputs:
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
    expected = evaluate(g.model(*outputs), g.feeds)
    assert all(np.isfinite(y).all() for y in expected)
    check(g, dict(zip(outputs, expected, strict=True)), LONG_SUM)

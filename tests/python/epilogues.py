"""Tails that a matrix product or a convolution may absorb, for the tests of both.

Each takes a graph, the name of a value, its float64 contents, a bias that broadcasts against it
and a noise source. It returns the name and the contents of the result.
"""

import numpy as np
import pytest
import reference as ref


def bias(g, y, v, b, noise):
    return g.Add(y, b), v + b


def bias_first_then_relu(g, y, v, b, noise):
    return g.Relu(g.Add(b, y)), ref.relu(v + b)


def bias_from_an_input(g, y, v, b, noise):
    return g.Add(y, g.input(b)), v + b


def two_biases(g, y, v, b, noise):
    return g.Add(g.Add(y, b), 0.5), v + b + 0.5


def relu_before_bias(g, y, v, b, noise):
    return g.Add(g.Relu(y), b), ref.relu(v) + b


def scale_after_bias(g, y, v, b, noise):
    return g.Mul(g.Add(y, b), b), (v + b) * b


def subtracted_from_bias(g, y, v, b, noise):
    return g.Sub(b, y), b - v


def two_clamps(g, y, v, b, noise):
    return g.Relu(g.Clip(y, -1.0, 0.75)), np.clip(v, 0, 0.75)


def gelu(g, y, v, b, noise):
    return g.Gelu(g.Add(y, b)), ref.gelu(v + b)


def silu(g, y, v, b, noise):
    return g.Mul(y, g.Sigmoid(y)), v * ref.sigmoid(v)


def added_to_itself(g, y, v, b, noise):
    return g.Add(y, y), 2 * v


def bias_residual_relu(g, y, v, b, noise):
    r = noise(*v.shape)
    return g.Relu(g.Add(g.input(r), g.Add(y, b))), ref.relu(v + b + r)


def relu_before_residual(g, y, v, b, noise):
    r = noise(*v.shape)
    return g.Add(g.Relu(y), g.input(r)), ref.relu(v) + r


def transposed_residual(g, y, v, b, noise):
    r = noise(*v.shape)
    return g.Add(y, g.Transpose(g.input(r.T))), v + r


def residual_shared_by_the_batch(g, y, v, b, noise):
    r = noise(*v.shape[1:])
    return g.Add(y, g.input(r)), v + r


def residual_constant_along_the_last_axis(g, y, v, b, noise):
    r = noise(*v.shape[:-1], 1)
    return g.Add(y, r), v + r


def residual_that_broadcasts_the_product(g, y, v, b, noise):
    r = noise(3, *v.shape)
    return g.Relu(g.Add(y, g.input(r))), ref.relu(v + r)


def residual_that_stretches_unit_axes(g, y, v, b, noise):
    r = noise(*[3 if size == 1 else size for size in v.shape])
    return g.Add(y, g.input(r)), v + r


def bias_that_raises_the_rank(g, y, v, b, noise):
    b = b.reshape(*[1] * (v.ndim + 1 - b.ndim), *b.shape)
    return g.Add(y, b), v + b


def cast_to_float64(g, y, v, b, noise):
    return g.CastLike(g.Add(y, b), g.constant(0, "float64")), v + b


each_epilogue = pytest.mark.parametrize(
    "epilogue",
    [
        bias,
        bias_first_then_relu,
        bias_from_an_input,
        two_biases,
        relu_before_bias,
        scale_after_bias,
        subtracted_from_bias,
        two_clamps,
        gelu,
        silu,
        added_to_itself,
        bias_residual_relu,
        relu_before_residual,
        transposed_residual,
        residual_shared_by_the_batch,
        residual_constant_along_the_last_axis,
        residual_that_broadcasts_the_product,
        residual_that_stretches_unit_axes,
        bias_that_raises_the_rank,
        cast_to_float64,
    ],
)

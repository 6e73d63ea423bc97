"""Normalisations and softmax against float64, over row lengths, axes and strided inputs."""

import numpy as np
import pytest
import reference as ref
from helpers import Graph, check, rounded

# (shape, axis): rows on both sides of each vector width, then every axis of a batch.
each_axis = pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, n), -1) for n in (1, 3, 7, 8, 9, 15, 16, 17, 33, 64, 197, 768, 5003)]
    + [((2, 5, 3, 19), axis) for axis in range(-1, 4)]
    + [((300, 130), 1), ((130, 300), 0)],
    ids=str,
)
each_image = pytest.mark.parametrize("shape", [(2, 6, 35), (2, 18, 5, 7), (1, 6, 3, 4, 5)], ids=str)
either_order = pytest.mark.parametrize("transposed", [False, True], ids=["dense", "transposed"])


def feed(g, x, transposed):
    return g.Transpose(g.input(x.T)) if transposed else g.input(x)


def trailing_axes(x, axis):
    return tuple(range(axis % x.ndim, x.ndim))


@each_axis
@either_order
def test_layer_norm(noise, shape, axis, transposed):
    g = Graph()
    v, scale, bias = noise(*shape), noise(*shape[axis:]), noise(*shape[axis:])
    x, normal = feed(g, v, transposed), ref.normalize(v, trailing_axes(v, axis), 0.01)
    attributes = {"axis": axis, "epsilon": 0.01}
    expected = {
        g.LayerNormalization(x, scale, bias, **attributes): normal * scale + bias,
        g.LayerNormalization(x, g.input(scale), **attributes): normal * scale,
    }
    check(g, expected)


@each_axis
@either_order
def test_rms_norm(noise, shape, axis, transposed):
    g = Graph()
    v, scale = noise(*shape), noise(*shape[axis:])
    rms = np.sqrt((v**2).mean(trailing_axes(v, axis), keepdims=True) + 0.01)
    y = g.RMSNormalization(feed(g, v, transposed), scale, axis=axis, epsilon=0.01)
    check(g, {y: v / rms * scale})


@each_image
@either_order
def test_norms_with_a_scale_and_bias_for_each_channel(noise, shape, transposed):
    g = Graph()
    v = noise(*shape)
    scale, bias, mean, variance = statistics = np.abs(noise(4, shape[1])) + 0.25
    x = feed(g, v, transposed)

    def spread(values):
        return ref.per_channel(values, v.ndim)

    def grouped(groups):
        return ref.normalize(v.reshape(len(v), groups, -1)).reshape(shape)

    normals = {
        g.BatchNormalization(x, *statistics): (v - spread(mean)) / np.sqrt(spread(variance) + 1e-5),
        g.InstanceNormalization(x, scale, bias): grouped(shape[1]),
        g.GroupNormalization(x, scale, bias, num_groups=1): grouped(1),
        g.GroupNormalization(x, scale, bias, num_groups=3): grouped(3),
    }
    check(g, {y: normal * spread(scale) + spread(bias) for y, normal in normals.items()})


@each_axis
@either_order
def test_softmax_and_log_softmax(noise, shape, axis, transposed):
    v = rounded(100 + 4 * noise(*shape))  # exp(100) overflows unless the maximum is subtracted.
    p = ref.softmax(v, axis)
    g = Graph()
    x = feed(g, v, transposed)
    check(g, {g.Softmax(x, axis=axis): p}, (2e-5, 0))
    check(g, {g.LogSoftmax(x, axis=axis): np.log(p)})


def test_log_softmax_stays_finite_where_softmax_underflows():
    g = Graph()
    check(g, {g.LogSoftmax(g.input([[0.0, -1000.0, -200.0]])): [[0, -1000, -200]]})

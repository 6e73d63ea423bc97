"""The right answers: operators as plain float64 NumPy formulas."""

import copy
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

erf = np.vectorize(math.erf, otypes=[np.float64])


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hard_sigmoid(x, alpha, beta):
    return np.clip(alpha * x + beta, 0, 1)


def gelu(x, divisor=2**0.5):
    return 0.5 * x * (1 + erf(x / divisor))


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def normalize(x, axis=-1, epsilon=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


def per_channel(values, rank):
    """Reshapes one value per channel to broadcast against an image batch of this rank."""
    return values.reshape(-1, *[1] * (rank - 2))


def windows(x, kernel, fill, pads=None, strides=None, dilations=None, auto_pad="", ceil_mode=0):
    """Every window, as (N, C, *positions, taps): padding is `fill`, and what overhangs it NaN."""
    rank = len(kernel)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    spans = (np.array(kernel) - 1) * dilations + 1
    sizes = np.array(x.shape[2:])
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank))
    if auto_pad.startswith("SAME"):
        total = np.maximum(0, (sizes - 1) // strides * strides + spans - sizes)
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        after = total - before
    slack = before + sizes + after - spans
    # ceil_mode adds a last, partial window, unless that would start beyond the image.
    overhang = -slack % strides * ceil_mode
    overhang[slack + overhang >= before + sizes] = 0

    x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    x = np.pad(x, [(0, 0), (0, 0), *((0, n) for n in overhang)], constant_values=np.nan)
    x = sliding_window_view(x, spans, tuple(range(2, 2 + rank)))
    x = x[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    return x.reshape(*x.shape[: 2 + rank], -1)


def conv(x, w, group=1, **geometry):
    patches = np.split(windows(x, w.shape[2:], 0, **geometry), group, 1)
    filters = np.split(w.reshape(*w.shape[:2], -1), group)
    groups = [np.tensordot(p, f, ([1, -1], [1, 2])) for p, f in zip(patches, filters, strict=True)]
    return np.moveaxis(np.concatenate(groups, -1), -1, 1)


def max_pool(x, kernel_shape, **geometry):
    return np.nanmax(windows(x, kernel_shape, np.nan, **geometry), -1)


def average_pool(x, kernel_shape, count_include_pad=0, **geometry):
    return np.nanmean(windows(x, kernel_shape, 0 if count_include_pad else np.nan, **geometry), -1)


def evaluate(model, feeds):
    """A whole float32 model's outputs, from ONNX's NumPy interpreter working in float64."""

    def widened(x):
        return x.astype(np.float64) if x.dtype == np.float32 else x

    model = copy.deepcopy(model)
    attributes = [a for node in model.graph.node for a in node.attribute]
    for t in [*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
        t.CopyFrom(numpy_helper.from_array(widened(numpy_helper.to_array(t)), t.name))
    for a in attributes:
        if a.name == "to" and a.i == TensorProto.FLOAT:
            a.i = TensorProto.DOUBLE
    return ReferenceEvaluator(model).run(None, {name: widened(x) for name, x in feeds.items()})

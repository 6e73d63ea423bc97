"""Builds quantised models, and gives their formulas in NumPy."""

import numpy as np
from helpers import Graph, load, onnx_type, sample
from onnx import helper

DOMAIN = "com.microsoft"
BYTES = ["uint8", "int8"]


class Quantized(Graph):
    """It may use ONNX Runtime's operators. Outputs are float32 unless `typed` says otherwise."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.dtypes = rng, {}

    def ms(self, op, *operands, **attributes):
        return self.node(op, *operands, domain=DOMAIN, **attributes)

    def typed(self, name, dtype):
        self.dtypes[name] = dtype
        return name

    def model(self, *outputs):
        types = [onnx_type(self.dtypes.get(name, "float32")) for name in outputs]
        infos = map(helper.make_tensor_value_info, outputs, types, [None] * len(outputs))
        graph = helper.make_graph(self.nodes, "test", self.inputs, list(infos), self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(DOMAIN, 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def grid(self, dtype, exponent, *shape):
        """A scale and a zero point. With powers of two, float32 has no rounding to differ in."""
        scale = np.asarray(2.0 ** (exponent + self.rng.integers(0, 2, shape)), np.float32)
        middle = 128 if dtype == "uint8" else 0
        return scale, np.asarray(middle + self.rng.integers(-20, 21, shape), dtype)

    def real_input(self, dtype, exponent, *shape):
        """An input of integers with its grid, as three operands, and what it stands for."""
        x, grid = sample(self.rng, dtype, *shape), self.grid(dtype, exponent)
        return (self.input(x), *grid), dequantize(x, *grid)

    def real_weights(self, dtype, exponent, shape, axis=None):
        """The same for a constant, with a grid for each position along `axis`."""
        w = sample(self.rng, dtype, *shape)
        grid = self.grid(dtype, exponent, *([] if axis is None else [shape[axis]]))
        spread = [-1 if i == axis else 1 for i in range(len(shape))]
        return (w, *grid), dequantize(w, *(x.reshape(spread) for x in grid))

    def rounded(self, x, value, grid):
        """`x` after a trip through integers, and the same for its `value`."""
        y = self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid)
        return y, dequantize(quantize(value, *grid), *grid)

    def steps(self, *outputs, **options):
        return load(self.model(*outputs), **options).plan(self.feeds)["steps"]

    def algorithms(self, *outputs, **options):
        """Those of the products."""
        steps = self.steps(*outputs, **options)
        return [s["algorithm"] for s in steps if s["kernel"].endswith(("matmul", "conv"))]


def quantize(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def dequantize(x, scale, zero):
    return (x.astype(np.float64) - zero) * scale


def quantize_dynamically(x):
    x = x.astype(np.float32)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    zero = np.rint(-low / scale).astype(np.uint8)
    return quantize(x, scale, zero), scale, zero


def pack(codes, bits):
    """Bytes along the last axis, filled from the low bits up."""
    room = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % (8 // bits))]
    groups = np.pad(codes, room).reshape(*codes.shape[:-1], -1, 8 // bits)
    return (groups << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

"""The table's convolution and pooling, with their gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tilecast.torch._aten_indexing import scatter
from tilecast.torch._aten_layers import Lazy
from tilecast.torch._builder import END, Builder, Size, Value, require
from tilecast.torch._table import lowers


class _Window(NamedTuple):
    kernel: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    @staticmethod
    def of(axes: int, *lists: Sequence[int]) -> "_Window":
        """One number serves every axis, and the strides are the kernel's sizes unless given."""
        kernel, strides, pads, dilations = lists
        full = (kernel, strides or kernel, pads, dilations)
        return _Window(*(list(x) * (axes if len(x) == 1 else 1) for x in full))

    @property
    def attributes(self) -> dict[str, Any]:
        return {"strides": self.strides, "pads": self.pads * 2, "dilations": self.dilations}

    def span(self, axis: int) -> int:
        return self.dilations[axis] * (self.kernel[axis] - 1) + 1


def _float32(x: Value) -> Value:
    require(x.widened().dtype == torch.float32, f"{x.dtype} is not supported")
    return x.widened()


@lowers("convolution")
def _convolution(g: Builder, x: Value, weight: Value, bias: Value | None, *how: Any) -> Value:
    *lists, transposed, output_padding, groups = how
    window = _Window.of(x.rank - 2, weight.shape[2:], *lists)
    inputs = (_float32(x), weight.widened(), bias and bias.widened())
    if not transposed:
        return g.op("Conv", *inputs, group=groups, **window.attributes)
    extra = list(output_padding) * (x.rank - 2 if len(output_padding) == 1 else 1)
    return g.op("ConvTranspose", *inputs, group=groups, output_padding=extra, **window.attributes)


def _filter_gradient(g: Builder, image: Value, grad: Value, window: _Window, groups: int) -> Value:
    """A product over the pixels, of the gradient with each pixel's window of the image."""
    axes, (images, outputs, *pixels) = len(window.kernel), grad.shape
    channels = image.shape[1] // groups
    x = image.permute([0, *range(2, image.rank), 1])
    if any(window.pads):
        x = x.apply("Pad", [0, *window.pads, 0] * 2)
    for axis in range(axes):
        x = g.native("Unfold", x, axis=1 + axis, size=window.span(axis), step=window.strides[axis])
        x = x.slice(1 + axis, 0, pixels[axis]).slice(-1, 0, END, window.dilations[axis])
    # [groups, images, pixels..., taps..., channels]
    x = x.reshape([images, *pixels, groups, channels, *window.kernel])
    x = x.permute([1 + axes, *range(1 + axes), *range(3 + axes, x.rank), 2 + axes])
    depth = images * math.prod(pixels)
    rows = grad.permute([0, *range(2, grad.rank), 1]).reshape([depth, groups, outputs // groups])
    sums = rows.permute([1, 2, 0]) @ x.reshape([groups, depth, math.prod(window.kernel) * channels])
    return sums.reshape([outputs, *window.kernel, channels]).permute([0, -1, *range(1, 1 + axes)])


@lowers("convolution_backward")
def _convolution_backward(
    g: Builder, grad: Value, x: Value, weight: Value, _: Any, *how: Any
) -> tuple[Lazy, ...]:
    *lists, transposed, _, groups, _ = how
    window = _Window.of(x.rank - 2, weight.shape[2:], *lists)
    grad, x, weight = _float32(grad), x.widened().shaped(x.shape), weight.widened()
    spatial = list(range(2, x.rank))

    def of_input() -> Value:
        if transposed:
            y = g.op("Conv", grad, weight, group=groups, **window.attributes)
        else:
            # The most pixels that the last stride can have left out, so that it suits any size.
            extra = [stride - 1 for stride in window.strides]
            attributes = window.attributes | {"pads": window.pads + [0] * len(spatial)}
            y = g.op(
                "ConvTranspose", grad, weight, group=groups, output_padding=extra, **attributes
            )
        return y.apply("Slice", [0] * len(spatial), x.shape[2:], spatial)

    def of_weight() -> Value:
        return _filter_gradient(g, *((grad, x) if transposed else (x, grad)), window, groups)

    return of_input, of_weight, lambda: grad.reduce("ReduceSum", [0, *spatial])


def _pool(
    g: Builder, type: str, x: Value, window: _Window, outputs: int, **attributes: Any
) -> list[Value]:
    x = x.unsqueeze(0) if x.rank == len(window.kernel) + 1 else x
    attributes |= window.attributes | {"kernel_shape": window.kernel}
    results = g.ops(outputs, type, _float32(x), **attributes)
    return [y if y.rank == len(g.shape) else y.reshape(g.shape) for y in results]


def _flat_pixels(x: Value, axes: int) -> Value:
    return x.reshape([*x.shape[:-axes], math.prod(x.shape[-axes:])])


def _spread(
    grad: Value, axis: int, size: Size, bounds: tuple[Value, Value], first: Value, most: int
) -> Value:
    """Gives each of `size` places the sum of the windows that cover it: `most` from its `first`."""
    g, count = grad.builder, grad.shape[axis]
    places, terms = g.positions(size), []
    for step in range(most):
        window = (first + step).minimum(count - 1)
        starts, ends = (bound.apply("Gather", window) for bound in bounds)
        covers = (first + step < count) & (starts <= places) & (places < ends)
        term = grad.apply("Gather", window, axis=axis)
        terms.append(term.where(_on_axis(covers, axis), 0))
    return sum(terms[1:], terms[0])


def _on_axis(values: Value, axis: int) -> Value:
    """A list in the shape that broadcasts along an axis, which is counted from the end."""
    return values.reshape([*values.shape] + [1] * (-1 - axis))


def _window_sizes(
    g: Builder, window: _Window, axis: int, size: Size, count: Size, padded: bool
) -> Value:
    pad, starts = window.pads[axis], g.positions(count) * window.strides[axis] - window.pads[axis]
    ends = (starts + window.kernel[axis]).minimum(size + (pad if padded else 0))
    return _on_axis(ends - (starts if padded else starts.maximum(0)), axis)


def _pooling(axes: int) -> None:
    last = range(-axes, 0)

    @lowers(f"max_pool{axes}d_with_indices")
    def maximum(g: Builder, x: Value, *how: Any) -> tuple[Lazy, ...]:
        def pool(outputs: int) -> list[Value]:
            return _pool(g, "MaxPool", x, _Window.of(axes, *how[:4]), outputs, ceil_mode=how[4])

        # ONNX counts the positions through all images and channels.
        return pool(1)[0], lambda: pool(2)[1] % math.prod(x.shape[-axes:])

    @lowers(f"max_pool{axes}d_with_indices_backward")
    def maximum_backward(g: Builder, grad: Value, x: Value, *how: Any) -> Value:
        zeros = g.full(_flat_pixels(x, axes).shape, 0, grad.dtype)
        indices, updates = _flat_pixels(how[-1], axes), _flat_pixels(grad, axes)
        return scatter(g, zeros, -1, indices, updates, "add").reshape(g.shape)

    @lowers(f"avg_pool{axes}d")
    def average(g: Builder, x: Value, *how: Any) -> Value:
        *lists, ceil_mode, padded, divisor = how
        window = _Window.of(axes, *lists, [1])
        y = _pool(g, "AveragePool", x, window, 1, ceil_mode=ceil_mode, count_include_pad=padded)[0]
        for axis in last if divisor else ():
            y = y * _window_sizes(g, window, axis, x.shape[axis], g.shape[axis], padded)
        return y / divisor if divisor else y

    @lowers(f"avg_pool{axes}d_backward")
    def average_backward(g: Builder, grad: Value, x: Value, *how: Any) -> Value:
        *lists, _, padded, divisor = how
        window, y = _Window.of(axes, *lists, [1]), grad.widened()
        for axis in last:
            kernel, stride, pad, _ = (numbers[axis] for numbers in window)
            size, count = x.shape[axis], grad.shape[axis]
            if not divisor:
                y = y / _window_sizes(g, window, axis, size, count, padded)
            starts = g.positions(count) * stride - pad
            first = ((g.positions(size) + (pad - kernel)) // stride + 1).maximum(0)
            y = _spread(y, axis, size, (starts, starts + kernel), first, -(-kernel // stride))
        return y / divisor if divisor else y

    @lowers(f"_adaptive_avg_pool{axes}d")
    def adaptive(g: Builder, x: Value, sizes: Sequence[int]) -> Value:
        return g.native("AdaptivePool", x, sizes=list(g.shape[-axes:]))

    @lowers(f"_adaptive_avg_pool{axes}d_backward")
    def adaptive_backward(g: Builder, grad: Value, x: Value) -> Value:
        y = grad.widened()
        for axis in last:
            size, count = x.shape[axis], grad.shape[axis]
            require(isinstance(count, int), "the sizes that it pools to must be constant")
            starts = g.positions(count) * size // count
            ends = ((g.positions(count) + 1) * size + (count - 1)) // count
            # Tracing treats a size of 1 apart, so a dynamic one is at least 2.
            most = min(count, -(-count // (size if isinstance(size, int) else 2)) + 1)
            first = g.positions(size) * count // size
            y = _spread(y / _on_axis(ends - starts, axis), axis, size, (starts, ends), first, most)
        return y


_pooling(2)
_pooling(3)

"""The table's views, copies, new tensors and assembly."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tilecast.torch._builder import END, Builder, Operand, Size, Value, require, size_of, widened
from tilecast.torch._table import lowers


@lowers("alias detach clone lift_fresh_copy _to_copy prims:convert_element_type")
def _same(g: Builder, x: Value) -> Value:
    return x


@lowers("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def _reshape(g: Builder, x: Value, *_: Any) -> Value:
    return x.reshape(g.shape)


@lowers("expand")
def _expand(g: Builder, x: Value, *_: Any, implicit: bool) -> Value:
    return x.expand(g.shape)


@lowers("copy fill.Scalar fill.Tensor")
def _copy(g: Builder, _: Value, source: Operand) -> Value:
    return g.full(g.shape, source, g.dtype)


lowers("permute")(lambda g, x, axes: x.permute(axes))
lowers("transpose.int")(lambda g, x, first, second: x.transpose(first, second))
lowers("t")(lambda g, x: x.transpose(0, -1))


@lowers("slice.Tensor")
def _slice(g: Builder, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if g.shape == x.shape:
        return x
    return x.slice(axis, 0 if start is None else start, END if end is None else end, step)


@lowers("select.int")
def _select(g: Builder, x: Value, axis: int, index: Size) -> Value:
    start = g.size(index) % x.shape[axis] if not isinstance(index, int) else g.size(index)
    bounds = [start.reshape([1]), [END] if index == -1 else (start + 1).reshape([1])]
    return x.apply("Slice", *bounds, [axis]).apply("Squeeze", [axis])


@lowers("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(g: Builder, x: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x.slice(axis, start, end) for start, end in bounds]


@lowers("unbind.int")
def _unbind(g: Builder, x: Value, axis: int) -> list[Value]:
    return [_select(g, x, axis, index) for index in range(x.shape[axis])]


@lowers("flip")
def _flip(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.rank else ():
        x = x.slice(axis, -1, -END, -1)
    return x


@lowers("unfold")
def _unfold(g: Builder, x: Value, axis: int, size: int, step: int) -> Value:
    return g.native("Unfold", x.at_least_1d(), axis=axis, size=size, step=step).reshape(g.shape)


def _along(g: Builder, axis: int, stride: Size) -> Value:
    """The offsets of the result's elements along one of its axes."""
    offsets: Value = g.positions(g.shape[axis]) * stride
    return offsets.reshape([*offsets.shape] + [1] * (len(g.shape) - 1 - axis))


@lowers("diagonal")
def _diagonal(g: Builder, x: Value, offset: int, first: int, second: int) -> Value:
    pair = [first % x.rank, second % x.rank]
    rows, columns = (x.shape[axis] for axis in pair)
    x = x.permute([axis for axis in range(x.rank) if axis not in pair] + pair)
    start = offset if offset >= 0 else -offset * columns
    places = g.positions(g.shape[-1]) * (columns + 1) + start
    return x.reshape([*g.shape[:-1], rows * columns]).apply("Gather", places, axis=-1)


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in, or None if the elements overlap or have gaps between them."""
    sizes, strides = ([size_of(n) for n in numbers] for numbers in (tensor.shape, tensor.stride()))
    order: list[int] = []
    step: Size = 1
    left = [axis for axis, size in enumerate(sizes) if size != 1]
    while left and 0 not in sizes:
        inner = next((axis for axis in left if _same_size(strides[axis], step)), None)
        if inner is None:
            return None
        left.remove(inner)
        order.insert(0, inner)
        step = step * sizes[inner]
    # Axes of one element stay where they are.
    moved = iter(order)
    return [next(moved) if axis in order else axis for axis in range(len(sizes))]


def _same_size(a: Size, b: Size) -> bool:
    if isinstance(a, int) or isinstance(b, int):
        return bool(a == b)
    # PyTorch writes a size in a stride as max(1, size), which differs only for an empty tensor.
    a = a.replace(lambda e: type(e).__name__ == "Max" and e.args[0] == 1, _without_first)
    b = b.replace(lambda e: type(e).__name__ == "Max" and e.args[0] == 1, _without_first)
    return bool((a - b).expand() == 0)


def _without_first(maximum: Size) -> Size:
    return maximum.func(*maximum.args[1:])


@lowers("as_strided")
def _as_strided(g: Builder, x: Value, _: Any, strides: Sequence[Size], offset: Size) -> Value:
    order = memory_order(x.example)
    whole = x.example.untyped_storage().nbytes() // x.example.element_size()
    require(
        order is not None and _same_size(size_of(whole), math.prod(x.shape)),
        "its input must cover the whole of its storage",
    )
    steps = zip(g.shape, strides, map(size_of, x.example.stride()), strict=False)
    if g.shape == x.shape and not offset and all(n == 1 or a == b for n, a, b in steps):
        return x
    places = sum((_along(g, *step) for step in enumerate(strides)), g.size(offset or 0))
    return g.native("Take", x.permute(order or []), places)


@lowers("full")
def _full(g: Builder, _: Any, value: Operand) -> Value:
    return g.full(g.shape, value, g.dtype)


def _filled(names: str, value: Any) -> None:
    lowers(names)(lambda g, *args: _full(g, None, args[-1] if value is None else value))


_filled("full_like new_full scalar_tensor", None)
_filled("ones ones_like new_ones", 1)
_filled("zeros zeros_like new_zeros zero _efficientzerotensor", 0)
_filled("empty.memory_format empty_like new_empty empty_permuted", 0)
_filled("empty_strided new_empty_strided", 0)


@lowers("arange.start_step arange.start")
def _arange(g: Builder, start: Operand, _: Operand = None, step: Operand = 1) -> Value:
    steps = g.positions(g.shape[0]).to(torch.float64 if g.dtype.is_floating_point else torch.int64)
    steps = steps if step == 1 else steps * step
    return steps if start == 0 else steps + start


lowers("arange")(lambda g, end: _arange(g, 0))
lowers("prims:iota")(lambda g, _, start, step, requires_grad: _arange(g, start, None, step))
lowers("tril")(lambda g, x, diagonal: x.apply("Trilu", diagonal, upper=0))
lowers("triu")(lambda g, x, diagonal: x.apply("Trilu", diagonal, upper=1))


@lowers("cat")
def _cat(g: Builder, pieces: Sequence[Value], axis: int) -> Value:
    # An empty list may stand among pieces of any rank.
    return g.concat([x.to(g.dtype) for x in pieces if 0 not in x.shape], axis)


@lowers("stack")
def _stack(g: Builder, pieces: Sequence[Value], axis: int) -> Value:
    return _cat(g, [x.unsqueeze(axis) for x in pieces], axis)


@lowers("repeat")
def _repeat(g: Builder, x: Value, counts: Sequence[Size]) -> Value:
    x = x.reshape([1] * (len(counts) - x.rank) + list(x.shape))
    return x.apply("Tile", counts) if counts else x


def _pad(
    x: Value, pads: Sequence[Size], value: Value | None = None, mode: str = "constant"
) -> Value:
    axes = [-1 - axis for axis in range(len(pads) // 2)]
    return x.apply("Pad", [*pads[::2], *pads[1::2]], value, axes, mode=mode) if pads else x


@lowers("constant_pad_nd")
def _pad_constant(g: Builder, x: Value, pads: Sequence[Size], value: Operand) -> Value:
    return _pad(x, pads, g.lift(value, widened(x.dtype)).to(x.dtype))


def _pads_from_inside(name: str, mode: str) -> None:
    @lowers(f"{name}_pad1d {name}_pad2d {name}_pad3d")
    def entry(g: Builder, x: Value, pads: Sequence[int]) -> Value:
        require(all(isinstance(pad, int) for pad in pads), "its pads must be constant")
        # What is cropped from one side may still be read for the other.
        padded = _pad(x, [max(pad, 0) for pad in pads], mode=mode)
        return _pad(padded, [min(pad, 0) for pad in pads]) if min(pads) < 0 else padded


_pads_from_inside("reflection", "reflect")
_pads_from_inside("replication", "edge")

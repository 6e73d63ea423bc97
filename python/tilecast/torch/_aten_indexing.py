"""The table's reads and writes at indices."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tilecast.torch._aten_elementwise import masked_fill
from tilecast.torch._builder import END, Builder, Operand, Size, Value, require
from tilecast.torch._table import lowers

# The numbers of tilecast's Update.
_UPDATES = {None: 0, "add": 1, "sum": 1, "multiply": 2, "prod": 2, "amax": 3, "amin": 4}


@lowers("embedding")
def _embedding(g: Builder, table: Value, indices: Value, *_: Any) -> Value:
    return g.native("Gather", table, indices, wraps=False)


@lowers("index_select")
def _index_select(g: Builder, x: Value, axis: int, indices: Value) -> Value:
    return g.native("Gather", x.at_least_1d(), indices.at_least_1d(), axis=axis, wraps=False)


@lowers("gather")
def _gather(g: Builder, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    x, indices = x.at_least_1d(), indices.at_least_1d()
    return g.native("GatherElements", x, indices, axis=axis, wraps=False)


lowers("take")(lambda g, x, indices: g.native("Take", x, indices))


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    g: Builder, x: Value, axis: int, indices: Value, source: Operand, reduce: str | None = None
) -> Value:
    if 0 in indices.shape:
        return x
    require(reduce in _UPDATES, f"the reduction {reduce!r} is not supported")
    require(reduce is None or x.dtype != torch.bool, "a reduction of bools is not supported")
    indices, updates = indices.at_least_1d(), g.lift(source, x.dtype)
    if updates.rank == 0:
        updates = updates.expand(indices.shape)
    elif updates.shape != indices.shape:
        updates = updates.apply("Slice", [0] * indices.rank, indices.shape)
    how = {"axis": axis, "update": _UPDATES[reduce], "wraps": False}
    return g.native("ScatterElements", x.at_least_1d(), indices, updates, **how)


lowers("scatter_add")(
    lambda g, x, axis, indices, source: scatter(g, x, axis, indices, source, "add")
)


@lowers("scatter_reduce.two")
def _scatter_reduce(
    g: Builder, x: Value, axis: int, indices: Value, source: Value, reduce: str, include_self: bool
) -> Value:
    if reduce == "mean":
        total = _scatter_reduce(g, x, axis, indices, source, "sum", include_self)
        counts = g.full(x.shape, include_self, torch.int64)
        counts = scatter(g, counts, axis, indices, 1, "sum").maximum(1)
        return total / counts if x.dtype.is_floating_point else total // counts
    if not include_self:
        # Any one of the updates is neutral for a maximum or a minimum.
        x = scatter(g, x, axis, indices, {"sum": 0, "prod": 1}.get(reduce, source))
    return scatter(g, x, axis, indices, source, reduce)


@lowers("nonzero")
def _nonzero(g: Builder, x: Value) -> Value:
    return x.at_least_1d().apply("NonZero").slice(0, 0, x.rank).permute([1, 0])


def _without_masks(indices: Sequence[Value | None]) -> Iterator[Value | None]:
    """A mask stands for the positions where it is true, along as many axes as it has."""
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            yield index
        else:
            require(index.rank > 0, "a mask of no axes is not supported")
            positions = index.apply("NonZero")
            yield from (positions.apply("Gather", axis) for axis in range(index.rank))


class _Subscript:
    """Tensors of indices for some axes, which broadcast together as in NumPy."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: i for axis, i in enumerate(_without_masks(indices)) if i is not None}
        rank = max(index.rank for index in given.values())
        shapes = [(1,) * (rank - index.rank) + index.shape for index in given.values()]
        shape = [next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True)]
        others = [axis for axis in range(x.rank) if axis not in given]
        columns = [index.to(torch.int64).expand(shape).unsqueeze(-1) for index in given.values()]

        self.coordinates = x.builder.concat(columns, -1)
        # Puts the indexed axes of x first.
        self.order = [*given, *others]
        # The shape of what that picks, and the order in which PyTorch has those axes.
        self.picked = [*shape, *(x.shape[axis] for axis in others)]
        before = min(given) if max(given) - min(given) < len(given) else 0
        axes = list(range(len(self.picked)))
        self.placed = axes[rank : rank + before] + axes[:rank] + axes[rank + before :]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(g: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype in (torch.int32, torch.int64):
        return x.apply("Gather", given[0][1], axis=given[0][0])
    subscript = _Subscript(x, indices)
    picked = x.permute(subscript.order).apply("GatherND", subscript.coordinates)
    return picked.permute(subscript.placed)


@lowers("index_put _unsafe_index_put")
def index_put(
    g: Builder, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    *skipped, last = indices
    if last and last.dtype == torch.bool and not any(skipped) and set(values.shape) <= {1}:
        mask = last.reshape([*last.shape] + [1] * (x.rank - len(skipped) - last.rank))
        return masked_fill(g, x, mask, x + values.reshape([]) if accumulate else values.reshape([]))
    require(not accumulate or x.dtype != torch.bool, "a sum of bools is not supported")
    subscript = _Subscript(x, indices)
    shape = [subscript.picked[axis] for axis in subscript.placed]
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    updates = values.to(x.dtype).expand(shape).permute(inverse(subscript.placed))
    result = x.permute(subscript.order).apply(
        "ScatterND", subscript.coordinates, updates, reduction="add" if accumulate else "none"
    )
    return result.permute(inverse(subscript.order))


@lowers("slice_scatter")
def _slice_scatter(
    g: Builder, x: Value, piece: Value, axis: int, start: Size, _: Size, step: Size
) -> Value:
    if piece.shape == x.shape:
        return piece
    before = x.slice(axis, 0, start or 0)
    first, count = before.shape[axis], piece.shape[axis]
    if step != 1:
        places = g.positions(count) * step + first
        return index_put(g, x, [None] * (axis % x.rank) + [places], piece)
    return g.concat([before, piece.to(x.dtype), x.slice(axis, first + count, END)], axis)


@lowers("select_scatter")
def _select_scatter(g: Builder, x: Value, piece: Value, axis: int, index: Size) -> Value:
    return _slice_scatter(g, x, piece.unsqueeze(axis), axis, index, None, 1)


@lowers("diagonal_scatter")
def _diagonal_scatter(g: Builder, x: Value, piece: Value, offset: int, *pair: int) -> Value:
    if 0 in piece.shape:
        return x
    last = [axis % x.rank for axis in pair]
    order = [axis for axis in range(x.rank) if axis not in last] + last
    places = [g.positions(piece.shape[-1]) + max(shift, 0) for shift in (-offset, offset)]
    result = index_put(g, x.permute(order), [*[None] * (x.rank - 2), *places], piece)
    return result.permute(inverse(order))


@lowers("put")
def _put(g: Builder, x: Value, indices: Value, values: Value, accumulate: bool) -> Value:
    flat, indices, values = (y.reshape([math.prod(y.shape)]) for y in (x, indices, values))
    return index_put(g, flat, [indices], values, accumulate).reshape(g.shape)


@lowers("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _replication_backward(g: Builder, grad: Value, x: Value, pads: Sequence[Size]) -> Value:
    for axis, before in zip(range(x.rank)[::-1], pads[::2], strict=False):
        sources = (g.positions(grad.shape[axis]) - before).maximum(0).minimum(x.shape[axis] - 1)
        shape = [*grad.shape[:axis], *x.shape[axis:]]
        zeros = g.full(shape, 0, grad.dtype)
        grad = index_put(g, zeros, [*[None] * axis, sources], grad, True).shaped(shape)
    return grad

"""The table's reductions, running sums and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilecast.torch._builder import Builder, Operand, Size, Value, widened
from tilecast.torch._table import lowers

Axes = int | Sequence[int] | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """No axes at all stand for every axis."""
    given = [axes] if isinstance(axes, int) else axes
    return list(given if given and x.rank else range(x.rank))


def _reduction(names: str, type: str) -> None:
    @lowers(names)
    def entry(g: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
        dtype = torch.int64 if g.dtype == torch.bool else widened(g.dtype)
        return x.to(g.dtype).to(dtype).reduce(type, _axes(x, axes), keep)


_reduction("sum sum.dim_IntList", "ReduceSum")
_reduction("mean mean.dim", "ReduceMean")
_reduction("prod prod.dim_int", "ReduceProd")
_reduction("max amax", "ReduceMax")
_reduction("min amin", "ReduceMin")


@lowers("any any.dim any.dims")
def _any(g: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    flags = x.to(torch.bool)
    return flags if axes == [] else flags.reduce("ReduceMax", _axes(x, axes), keep)


@lowers("all all.dim all.dims")
def _all(g: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return ~_any(g, ~x.to(torch.bool), axes, keep)


@lowers("var_mean.correction")
def _var_mean(
    g: Builder, x: Value, axes: Axes, correction: Operand, keepdim: bool
) -> tuple[Value, Value]:
    axes = _axes(x, axes)
    count = g.lift(math.prod(x.shape[axis] for axis in axes), widened(x.dtype))
    mean = x.widened().reduce("ReduceMean", axes, True)
    squares = (x.widened() - mean).reduce("ReduceSumSquare", axes, keepdim)
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    return squares / freedom, mean.reshape(g.shape)


lowers("var.correction")(lambda *args, **options: _var_mean(*args, **options)[0])


def _extreme(name: str) -> None:
    @lowers(f"arg{name}")
    def position(g: Builder, x: Value, axis: int | None, keep: bool) -> Value:
        x = x.reshape([math.prod(x.shape)]) if axis is None else x.at_least_1d()
        return x.apply(f"Arg{name.title()}", axis=axis or 0, keepdims=keep).reshape(g.shape)

    @lowers(f"{name}.dim")
    def both(g: Builder, x: Value, axis: int, keep: bool) -> tuple[Value, Callable[[], Value]]:
        value = x.reduce(f"Reduce{name.title()}", _axes(x, axis), keep)
        return value, lambda: position(g, x, axis, keep)


_extreme("max")
_extreme("min")


def _running(type: str) -> Callable[..., Value]:
    return lambda g, x, axis: x.to(g.dtype).widened().at_least_1d().apply(type, axis)


lowers("cumsum")(_running("CumSum"))
lowers("cumprod")(_running("CumProd"))


@lowers("topk")
def _topk(g: Builder, x: Value, count: Size, axis: int, largest: bool, *_: Any) -> list[Value]:
    return g.ops(2, "TopK", x.at_least_1d(), [count], axis=axis, largest=largest)


@lowers("sort sort.stable")
def _sort(g: Builder, x: Value, dim: int, descending: bool, stable: Any = None) -> list[Value]:
    return _topk(g, x, x.at_least_1d().shape[dim], dim, descending)

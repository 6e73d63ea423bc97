"""The element functions and the reductions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilecast._core import _Term
from tilecast.dsl._terms import Expr, Value, call, term_of

Axes = Expr | Sequence[Expr]


def _unary(function: str) -> Callable[[Value], Expr]:
    return lambda x: call(function, x)


def _binary(function: str) -> Callable[[Value, Value], Expr]:
    return lambda a, b: call(function, a, b)


abs, sqrt, exp, log, log1p = map(_unary, ("abs", "sqrt", "exp", "log", "log1p"))
floor, ceil, round = map(_unary, ("floor", "ceil", "round"))
sin, cos, atan, tanh, erf = map(_unary, ("sin", "cos", "atan", "tanh", "erf"))
sigmoid, gelu, silu = map(_unary, ("sigmoid", "gelu", "silu"))
minimum, maximum, pow, fmod = map(_binary, ("min", "max", "pow", "fmod"))


def rsqrt(x: Value) -> Expr:
    return 1 / sqrt(x)


def relu(x: Value) -> Expr:
    return maximum(x, 0)


def clip(x: Value, low: Value, high: Value) -> Expr:
    return minimum(maximum(x, low), high)


def isnan(x: Value) -> Expr:
    return ~call("equal", x, x)


def where(condition: Value, a: Value, b: Value) -> Expr:
    """An index in `a` or `b` need only be in range where that side is chosen."""
    return call("select", condition, a, b)


def cast(x: Value, dtype: Any) -> Expr:
    # A number is rounded once, to its own dtype.
    return Expr(_Term.constant(x, dtype) if isinstance(x, int | float) else term_of(x).cast(dtype))


def _axes(axis: Axes) -> list[_Term]:
    return [term_of(one) for one in (axis if isinstance(axis, Sequence) else [axis])]


def sum(x: Value, axis: Axes) -> Expr:
    """Integers and bools add up in int64."""
    return Expr(term_of(x).reduce(0, _axes(axis)))


def mean(x: Value, axis: Axes) -> Expr:
    value = Expr(term_of(x))
    wide = value if value.dtype.itemsize > 2 else value.astype("float32")
    total = sum(wide, axis)
    share: Expr = total / functools.reduce(operator.mul, (Expr(k.extent) for k in _axes(axis)))
    return share if value.dtype.kind in "biu" else share.astype(value.dtype)


def max(x: Value, axis: Axes) -> Expr:
    return Expr(term_of(x).reduce(2, _axes(axis)))


def min(x: Value, axis: Axes) -> Expr:
    return Expr(term_of(x).reduce(3, _axes(axis)))

"""Tensors and values as formulas, with Python's operators on them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilecast import _core
from tilecast._core import _Term

Value: TypeAlias = "Expr | float | np.generic"
Size: TypeAlias = "int | str | Expr"


def _operand(x: object) -> Any:
    if isinstance(x, Expr | Tensor):
        return x._term
    if isinstance(x, np.generic | np.ndarray) and x.ndim == 0:
        x = x.item()
    if not isinstance(x, int | float):
        raise TypeError(f"expected a number or a value of the DSL, but got {type(x).__name__}")
    return x


def call(function: str, *operands: object) -> "Expr":
    return Expr(_Term.call(function, *map(_operand, operands)))


def term_of(x: object) -> _Term:
    """A number by itself is float32, int64 or bool."""
    x = _operand(x)
    if isinstance(x, _Term):
        return x
    kind = "bool" if isinstance(x, bool) else "int64" if isinstance(x, int) else "float32"
    return _Term.constant(x, kind)


def size_of(size: Size) -> _Term:
    if isinstance(size, str):
        return _Term.size(size)
    return size._term if isinstance(size, Expr) else term_of(operator.index(size))


def _sizes(shape: "Size | Sequence[Size]") -> list[_Term]:
    if isinstance(shape, str | Expr | int | np.integer):
        return [size_of(shape)]
    return [size_of(size) for size in shape]


def _binary(function: str, swapped: bool = False) -> Callable[["Expr", Value], "Expr"]:
    return lambda a, b: call(function, b, a) if swapped else call(function, a, b)


class Expr:
    """A value at one position: an element, an axis, a size, or arithmetic on them."""

    __slots__ = ("_term",)
    __array_ufunc__ = None  # NumPy's scalars then leave the arithmetic to this class.

    def __init__(self, term: _Term) -> None:
        self._term = term

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._term.dtype

    def astype(self, dtype: Any) -> "Expr":
        return Expr(self._term.cast(dtype))

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _binary("floor_div", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __and__, __rand__ = _binary("bit_and"), _binary("bit_and", True)
    __or__, __ror__ = _binary("bit_or"), _binary("bit_or", True)
    __xor__, __rxor__ = _binary("bit_xor"), _binary("bit_xor", True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)

    def __eq__(self, other: object) -> "Expr":  # type: ignore[override]
        return call("equal", self, other)

    def __ne__(self, other: object) -> "Expr":  # type: ignore[override]
        return ~call("equal", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> "Expr":
        return call("neg", self)

    def __pos__(self) -> "Expr":
        return self

    def __abs__(self) -> "Expr":
        return call("abs", self)

    def __invert__(self) -> "Expr":
        if self.dtype.kind == "u":
            return self ^ int(np.iinfo(self.dtype).max)
        return self ^ (True if self.dtype.kind == "b" else -1)

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self} has no one truth value; use dsl.where for `if`, `&`, `|` and `~` for `and`, "
            "`or` and `not`, and dsl.maximum and dsl.minimum for Python's max and min"
        )

    def __repr__(self) -> str:
        return str(self._term)


class Tensor:
    """A placeholder, a constant or a stage. Indexing it gives an `Expr`."""

    __slots__ = ("_term",)
    __iter__ = None  # Python would otherwise index it for ever.

    def __init__(self, term: _Term) -> None:
        self._term = term

    @property
    def name(self) -> str:
        return self._term.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._term.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each size that is known, and an `Expr` for any other."""
        return tuple(Expr(n) if n.number is None else n.number for n in self._term.shape)

    @property
    def ndim(self) -> int:
        return len(self._term.shape)

    @property
    def axes(self) -> tuple[Expr, ...]:
        """Those of a stage, for a schedule."""
        return tuple(map(Expr, self._term.axes))

    @property
    def reduce_axes(self) -> tuple[Expr, ...]:
        """Those that a stage reduces over."""
        return tuple(map(Expr, self._term.reduce_axes))

    def __getitem__(self, indices: "Value | tuple[Value, ...]") -> Expr:
        listed = indices if isinstance(indices, tuple) else (indices,)
        return Expr(self._term.read([term_of(index) for index in listed]))

    def __repr__(self) -> str:
        return f"<{self.name}: {self.dtype} {list(self.shape)}>"


def dim(name: str) -> Expr:
    """The dynamic size of that name. In a shape, the name alone will do."""
    return Expr(_Term.size(name))


def placeholder(
    shape: "Size | Sequence[Size]", dtype: Any = "float32", name: str = "input"
) -> Tensor:
    """An input. Axes whose sizes have the same name must be equally long."""
    return Tensor(_Term.input(name, dtype, _sizes(shape)))


def constant(values: Any, name: str = "constant") -> Tensor:
    """A copy of an array, such as a table or weights, as part of the operator."""
    return Tensor(_Term.table(name, _core.asarray(values)))


def compute(
    shape: "Size | Sequence[Size]", formula: Callable[..., Value], name: str = "compute"
) -> Tensor:
    """A stage: the tensor that is `formula(i, j, ...)` at each position."""
    sizes = _sizes(shape)
    code = getattr(formula, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    axes = [
        _Term.axis(names[i] if i < len(names) else f"i{i}", size, False)
        for i, size in enumerate(sizes)
    ]
    return Tensor(_Term.stage(name, axes, term_of(formula(*map(Expr, axes)))))


def reduce_axis(size: Size, name: str = "k") -> Expr:
    """An axis from 0 up to `size`, for `sum`, `mean`, `max` and `min`."""
    return Expr(_Term.axis(name, size_of(size), True))

"""The methods of Tensor that are thin enough to write in Python."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tilecast import _core
from tilecast._core import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def _method(function: Function, name: str | None = None) -> Function:
    setattr(Tensor, name or function.__name__, function)
    return function


class Extremes(NamedTuple):
    """The extreme or sorted elements along an axis, and their positions."""

    values: Tensor
    indices: Tensor


def _extreme(name: str, adjective: str) -> Callable[..., Any]:
    over_axes, place, pairwise = (
        getattr(_core, f) for f in (f"a{name}", f"arg{name}", f"{name}imum")
    )

    def extreme(
        input: ArrayLike,
        dim: ArrayLike | None = None,
        keepdim: bool = False,
        *,
        axis: int | None = None,
        keepdims: bool = False,
    ) -> Any:
        along, keep = dim if axis is None else axis, keepdim or keepdims
        if along is None:
            return over_axes(input, None, keep)
        if isinstance(along, int | np.integer):
            return Extremes(over_axes(input, along, keep), place(input, along, keep))
        if isinstance(along, tuple | list):
            raise TypeError(f"{name} takes one axis; a{name} takes several")
        return pairwise(input, along)

    extreme.__name__ = extreme.__qualname__ = name
    extreme.__doc__ = f"The {adjective} element; with an axis, (values, indices); or {name}imum."
    return _method(extreme)


max = _extreme("max", "largest")
min = _extreme("min", "smallest")


def _readable(x: Tensor) -> NDArray[Any]:
    """An array with the same values, also where NumPy lacks the dtype."""
    return (x.to("float32") if str(x.dtype) == "bfloat16" else x).cpu().numpy()


def _unpickled(array: NDArray[Any], dtype: str, device: str = "cpu") -> Tensor:
    return _core.tensor(array, dtype, device=device)


def _cast_to(dtype: str) -> Callable[[Tensor], Tensor]:
    def cast(self: Tensor) -> Tensor:
        return self.to(dtype)

    cast.__doc__ = f"The tensor as {dtype}."
    return cast


for _name, _dtype in {
    "bool": "bool",
    "byte": "uint8",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}.items():
    _method(_cast_to(_dtype), _name)

# With this NumPy leaves `array + tensor` to the tensor.
setattr(Tensor, "__array_priority__", 1000)  # noqa: B010

_method(lambda self: bool(self.item()), "__bool__")
_method(lambda self: int(self.item()), "__int__")
_method(lambda self: float(self.item()), "__float__")
_method(lambda self: self, "__pos__")
_method(lambda self, value: bool((self == value).any()), "__contains__")
_method(lambda self: (_unpickled, (_readable(self), str(self.dtype), self.device)), "__reduce__")


@_method
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return _readable(self).tolist()


@_method
def zero_(self: Tensor) -> Tensor:
    """Sets every element to zero."""
    return self.fill_(0)


@_method
def __index__(self: Tensor) -> int:
    value = self.item() if self.ndim == 0 else None
    if not isinstance(value, int):
        raise TypeError("only an integer tensor of no axes is an index")
    return int(value)


@_method
def __len__(self: Tensor) -> int:
    if self.ndim == 0:
        raise TypeError("a tensor of no axes has no length")
    return self.shape[0]


@_method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    return (self[i] for i in range(len(self)))


@_method
def __array__(
    self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None
) -> NDArray[Any]:
    return np.array(self.numpy(), dtype, copy=copy) if copy else np.asarray(self.numpy(), dtype)


@_method
def __format__(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if self.ndim == 0 else format(repr(self), spec)


@_method
def __repr__(self: Tensor) -> str:
    try:
        shape = f", shape={self.shape}" if self.numel() == 0 else ""
    except ValueError:
        return "tensor(<given up>)"
    text = np.array2string(_readable(self), separator=", ", prefix="tensor(")
    device = "" if self.device == "cpu" else f", device={self.device!r}"
    return f"tensor({text}{shape}, dtype={self.dtype}{device})"

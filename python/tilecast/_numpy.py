"""The slow paths between tilecast and NumPy, which the extension module calls."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def as_plain_array(value: ArrayLike) -> NDArray[Any]:
    """The array, or a read-only copy where its alignment or byte order is of no use to kernels."""
    array = np.asarray(value)
    whole_strides = all(stride % max(array.itemsize, 1) == 0 for stride in array.strides)
    if array.dtype.isnative and array.flags.aligned and whole_strides:
        return array
    copy = np.array(array, dtype=array.dtype.newbyteorder("="))
    copy.flags.writeable = False  # A write would not reach the caller's array.
    return copy


def from_numbers(numbers: Any, dtype: np.dtype[Any] | str | None) -> NDArray[Any]:
    """An array of a number or of nested lists. Python's floats become float32, as in PyTorch."""
    if dtype is not None:
        return np.array(numbers, np.float32 if dtype == "bfloat16" else dtype)
    array = np.array(numbers)
    first = numbers
    while isinstance(first, list | tuple) and first:
        first = first[0]
    has_own_dtype = hasattr(first, "dtype")
    return array.astype(np.float32) if array.dtype == np.float64 and not has_own_dtype else array


def dtype_named(name: str) -> np.dtype[Any] | str:
    """The NumPy dtype for one of tilecast's. Without ml_dtypes, bfloat16 is only its name."""
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        return name
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def name_of_dtype(dtype: Any) -> str:
    """The name of a dtype of PyTorch, or of whatever NumPy takes for one."""
    name = str(dtype)
    if name == "bfloat16" or name.startswith("torch."):
        return name.removeprefix("torch.")
    return str(np.dtype(dtype).name)

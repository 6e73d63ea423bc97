"""The slow paths between tilecast and NumPy, which the extension module calls."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def as_plain_array(value: ArrayLike) -> NDArray[Any]:
    """An aligned copy in native byte order, of an array that cannot be read as it is."""
    array = np.asarray(value)
    return np.array(array, dtype=array.dtype.newbyteorder("="))


def dtype_named(name: str) -> np.dtype[Any]:
    """The NumPy dtype for one of tilecast's."""
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise NotImplementedError("NumPy has no bfloat16 until ml_dtypes is installed") from error
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype

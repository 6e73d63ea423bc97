"""Pickling of models. The weights travel as a NumPy array, and so out of band under protocol 5."""

import copyreg
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._core import Model, load


def _unpickled(contents: NDArray[np.uint8], options: dict[str, Any]) -> Model:
    return load(contents.data, **options)


def _recipe(model: Model) -> tuple[Callable[..., Model], tuple[Any, ...]]:
    return _unpickled, (model._contents(), model._options)


copyreg.pickle(Model, _recipe)

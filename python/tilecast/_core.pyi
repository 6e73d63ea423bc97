from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

__version__: str

@final
class ValueInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...

@final
class Model:
    @property
    def inputs(self) -> list[ValueInfo]: ...
    @property
    def outputs(self) -> list[ValueInfo]: ...
    @property
    def threads(self) -> int: ...
    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    def plan(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Any]: ...

def load(
    path: str | PathLike[str],
    *,
    threads: int | None = None,
    precision: Literal["exact", "fast"] | None = None,
    device: str = "cpu",
    buckets: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    optimize: bool = True,
    disable: Sequence[str] | None = None,
    keep_exact: Sequence[str] | None = None,
    mmap: bool = False,
) -> Model: ...
def isa() -> str: ...
def get_num_threads() -> int: ...
def set_num_threads(threads: int) -> None: ...

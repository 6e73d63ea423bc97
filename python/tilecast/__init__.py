"""tilecast: a tensor-operator library and inference engine."""

from tilecast._core import (
    Model,
    ValueInfo,
    __version__,
    get_num_threads,
    isa,
    load,
    set_num_threads,
)

__all__ = [
    "Model",
    "ValueInfo",
    "__version__",
    "get_num_threads",
    "isa",
    "load",
    "set_num_threads",
]

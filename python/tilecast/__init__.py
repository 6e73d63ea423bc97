"""tilecast: a tensor-operator library and inference engine."""

from tilecast._core import (
    Model,
    Profile,
    ValueInfo,
    __version__,
    get_num_threads,
    isa,
    load,
    profile,
    set_num_threads,
)

__all__ = [
    "Model",
    "Profile",
    "ValueInfo",
    "__version__",
    "get_num_threads",
    "isa",
    "load",
    "profile",
    "set_num_threads",
]

"""tilecast: a tensor-operator library and inference engine."""

from tilecast._core import (
    Model,
    Profile,
    Tensor,
    ValueInfo,
    __version__,
    asarray,
    get_num_threads,
    isa,
    load,
    profile,
    set_num_threads,
    tensor,
)

__all__ = [
    "Model",
    "Profile",
    "Tensor",
    "ValueInfo",
    "__version__",
    "asarray",
    "get_num_threads",
    "isa",
    "load",
    "profile",
    "set_num_threads",
    "tensor",
]

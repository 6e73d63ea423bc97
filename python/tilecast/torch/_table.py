"""The table from ATen operators to the graph builder, and the decompositions that lead into it."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

Function = TypeVar("Function", bound=Callable[..., Any])

# An entry takes the builder and then the operator's arguments, with Values for tensors. Those that
# only say what the result is like (dtype, device, memory format) are left out: the builder has its
# dtype and shape. Of several results, each may be a function that is called only if it is used.
TABLE: dict[Any, Callable[..., Any]] = {}
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}

# PyTorch's own decompositions that are used beyond those into its core set.
_BORROWED = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit.no_stats _native_batch_norm_legit_functional addmv batch_norm_backward
    dist fmax fmin grid_sampler_2d narrow_copy native_batch_norm permute_copy
    unbind_copy.int upsample_bicubic2d upsample_bilinear2d upsample_trilinear3d view_copy
"""


def _operators(names: str) -> list[Any]:
    """Names are as in "add.Tensor relu prims:iota"."""
    found = []
    for name in names.split():
        space, _, rest = name.rpartition(":")
        packet, _, overload = rest.partition(".")
        found.append(
            getattr(getattr(getattr(torch.ops, space or "aten"), packet), overload or "default")
        )
    return found


def _enters(table: dict[Any, Any], names: str) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        table.update(dict.fromkeys(_operators(names), function))
        return function

    return enter


def lowers(names: str) -> Callable[[Function], Function]:
    return _enters(TABLE, names)


def decomposes(names: str) -> Callable[[Function], Function]:
    """For a formula on tensors. Being traced, it also decides what the forward graph must save."""
    return _enters(_DECOMPOSITIONS, names)


@cache
def decompositions(composite: bool = False) -> dict[Any, Callable[..., Any]]:
    """With `composite`, also of the operators that autograd would have taken apart already."""
    found = dict(core_aten_decompositions().items())
    found |= {op: decomposition_table[op] for op in _operators(_BORROWED)}

    def is_wanted(op: Any) -> bool:
        if torch._C._dispatch_has_kernel(op.name()) and op._can_decompose():
            return composite
        # Random numbers are left to PyTorch's kernels, so that a seed gives those of eager mode.
        return op not in TABLE and torch.Tag.nondeterministic_seeded not in op.tags

    return {op: formula for op, formula in found.items() if is_wanted(op)} | _DECOMPOSITIONS

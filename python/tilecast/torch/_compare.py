"""Finds the first module whose result in tilecast drifts from eager PyTorch in float64."""

import copy
import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tilecast.torch._export import Inputs, as_arguments, trace, weights_of
from tilecast.torch._program import Program


@dataclass(frozen=True)
class Drift:
    """A module's largest relative L2 error over all samples, and the sample that has it."""

    module: str  # Its path. The top module's is empty.
    error: float
    batch: int
    sample: int

    def __str__(self) -> str:
        place = f"sample {self.sample} of batch {self.batch}"
        return f"{self.module or 'the output'}: error {self.error:.1e} in {place}"


@dataclass(frozen=True)
class Comparison:
    tolerance: float
    modules: tuple[Drift, ...]  # In the order in which they return, so the top module is last.

    @property
    def first(self) -> Drift | None:
        """The first module with an error over the tolerance."""
        return next((drift for drift in self.modules if drift.error > self.tolerance), None)

    @property
    def output(self) -> Drift:
        return self.modules[-1]

    def __str__(self) -> str:
        if self.first is None:
            return f"no module drifts by more than {self.tolerance:g}\n{self.output}"
        return f"the first to drift by more than {self.tolerance:g} is {self.first}\n{self.output}"


class _Tapped(torch.nn.Module):  # type: ignore[misc]
    """Returns (path, tensor) for what the module returns, and with `inner` its submodules too."""

    def __init__(self, body: torch.nn.Module, inner: bool) -> None:
        super().__init__()
        self.body, self.inner = body, inner

    def forward(self, args: Any, kwargs: Any) -> list[tuple[str, torch.Tensor]]:
        taps: list[tuple[str, torch.Tensor]] = []

        def hook(path: str) -> Any:
            # A later module may work in place.
            return lambda _, __, result: taps.extend(
                (path, x.clone()) for x in pytree.tree_leaves(result) if torch.is_tensor(x)
            )

        with ExitStack() as hooks:
            for path, module in self.body.named_modules() if self.inner else [("", self.body)]:
                hooks.enter_context(module.register_forward_hook(hook(path)))
            self.body(*args, **kwargs)
        return taps


def _compiled(tapped: _Tapped, inputs: Any, options: Mapping[str, Any]) -> Any:
    """Has a snapshot of the weights, as `export` does, but lets PyTorch do what tilecast lacks."""
    program = trace(tapped, inputs)
    weights = weights_of(program)
    run = Program(program.graph_module, options, weights).boxed()

    def call(inputs: Any) -> Any:
        results = run([*weights.values(), *pytree.tree_leaves(inputs)])
        spec = program.call_spec.out_spec
        return pytree.tree_unflatten(results[len(results) - spec.num_leaves :], spec)

    return call


def _errors(found: torch.Tensor, wanted: torch.Tensor, samples: int) -> list[float]:
    """For each sample, or for the whole if the first axis does not count the samples."""
    rows = samples if wanted.shape[:1] == (samples,) else 1
    found, wanted = (x.double().reshape(rows, x.numel() // rows) for x in (found, wanted))
    same = (found == wanted) | (found.isnan() & wanted.isnan())
    gaps = (found - wanted).masked_fill(same, 0).norm(dim=1)
    errors = (gaps / wanted.nan_to_num(0, 0, 0).norm(dim=1)).masked_fill(gaps == 0, 0)
    return list(errors.nan_to_num(math.inf, math.inf).tolist())


def _in_float64(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)


def compare(
    module: torch.nn.Module,
    batches: Iterable[Inputs],
    *,
    tolerance: float = 1e-4,
    options: Mapping[str, Any] | None = None,
) -> Comparison:
    """Runs each batch in tilecast and in eager float64, and compares what every submodule returns.

    A batch is a tensor, a tuple of arguments, or a mapping of keyword arguments. `options` are
    those of `tilecast.load`.
    """
    if any(part.training for part in module.modules()):
        raise ValueError("the module is in training mode, where runs differ; call eval() first")
    reference = _Tapped(copy.deepcopy(module).double(), inner=True)
    # Returning inner values hinders fusions, so the output comes from a model that returns none.
    subjects = [_Tapped(module, inner) for inner in (True, False)]
    compiled: dict[str, list[Any]] = {}
    drifts: dict[str, Drift] = {}
    for number, batch in enumerate(batches):
        inputs = as_arguments(batch)
        key = str(pytree.tree_map_only(torch.Tensor, lambda x: (x.dtype, x.shape), inputs))
        if key not in compiled:
            # Each holds the weights, so only the last shape's are kept.
            compiled = {key: [_compiled(subject, inputs, options or {}) for subject in subjects]}
        with torch.no_grad():
            wanted = reference(*pytree.tree_map_only(torch.Tensor, _in_float64, inputs))
            inner, outer = (call(inputs) for call in compiled[key])
        tensors = [x for x in pytree.tree_leaves(inputs) if torch.is_tensor(x) and x.dim() > 0]
        samples = max(len(tensors[0]), 1) if tensors else 1
        found = [tap for tap in inner if tap[0]] + outer
        for (path, x), (_, y) in zip(found, wanted, strict=True):
            errors = _errors(x, y, samples)
            if path not in drifts or max(errors) > drifts[path].error:
                drifts[path] = Drift(path, max(errors), number, errors.index(max(errors)))
    if "" not in drifts:
        raise ValueError("there is nothing to compare: no batch, or no tensor among the results")
    return Comparison(tolerance, tuple(sorted(drifts.values(), key=lambda d: not d.module)))

"""The back end of torch.compile, and the report of what it leaves to PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from tilecast import _core
from tilecast.torch._lowering import Unsupported, listing
from tilecast.torch._program import Program
from tilecast.torch._table import decompositions


def _checked(options: Mapping[str, Any] | None) -> dict[str, Any]:
    checked = {"threads": torch.get_num_threads(), **(options or {})}
    for name in ("outputs", "buckets"):
        if checked.get(name):
            raise ValueError(
                f"{name} needs the names of a model's values, which the graphs of torch.compile "
                "lack; give it to tilecast.torch.export"
            )
    if checked.get("device", "cpu") != "cpu":
        raise ValueError(
            "the back end runs on the CPU, where its tensors are; give the device to "
            "tilecast.torch.export"
        )
    # A graph may have nothing for tilecast to do, and a wrong option is still an error.
    _core._compile(_core._Graph(1), **checked)
    return checked


def autograd_options(compile: Callable[[GraphModule], Program]) -> dict[str, Any]:
    """What AOTAutograd needs in order to have its graphs compiled by `compile`."""
    return {
        "fw_compiler": lambda graph, _: compile(graph).boxed(),
        "decompositions": decompositions(),
        "partition_fn": default_partition,
    }


def backend(
    module: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Any:
    """What `torch.compile(model, backend="tilecast", options=...)` calls for each graph."""
    checked = _checked(options)
    autograd = autograd_options(lambda graph: Program(graph, checked, {}))
    return aot_autograd(**autograd)(module, example_inputs)


@dataclass(frozen=True)
class Explanation:
    """How `torch.compile` divides a call between tilecast and PyTorch."""

    graphs: int  # Those that PyTorch traced. Python code runs between them.
    segments: int  # The tilecast models that their forward and backward graphs became.
    operators: int
    fallbacks: tuple[Unsupported, ...]

    def __str__(self) -> str:
        summary = (
            f"{self.operators - len(self.fallbacks)} of {self.operators} operators run in tilecast"
            f" (graphs: {self.graphs}, segments: {self.segments})"
        )
        if not self.fallbacks:
            return summary
        return f"{summary}\nThese run in PyTorch:\n{listing(self.fallbacks)}"


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compiles and calls the model once, and lists what runs in PyTorch.

    Unless gradients are off, the backward graphs count too, though they are not run.
    """
    programs: list[Program] = []
    graphs: list[GraphModule] = []

    def compile(graph: GraphModule) -> Program:
        programs.append(Program(graph, _checked(None), {}))
        return programs[-1]

    def partition(*joint: Any, **options: Any) -> Any:
        forward, backward = default_partition(*joint, **options)
        compile(backward)
        return forward, backward

    def record(graph: GraphModule, example_inputs: Sequence[Any]) -> Any:
        graphs.append(graph)
        autograd = autograd_options(compile) | {"partition_fn": partition}
        return aot_autograd(**autograd)(graph, example_inputs)

    torch.compile(model, backend=record, isolate_recompiles=True)(*args, **kwargs)
    return Explanation(
        len(graphs),
        sum(len(program.segments) for program in programs),
        sum(len(program.calls) for program in programs),
        tuple(call for program in programs for call in program.unsupported),
    )

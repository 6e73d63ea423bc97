"""Turns an FX graph into one that calls tilecast for each run of the operators that it has.

Views belong to neither side. A tilecast graph repeats those that it reads, and PyTorch makes those
that it reads or returns, from tensors with the strides of eager mode. So no view is ever copied,
and results alias each other as they do in eager mode.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen
from torch.utils.dlpack import to_dlpack

from tilecast import _core
from tilecast.torch._aten_indexing import inverse
from tilecast.torch._aten_shapes import memory_order
from tilecast.torch._builder import size_of
from tilecast.torch._lowering import (
    Lowering,
    Unsupported,
    example,
    is_item,
    is_number,
    is_view,
    size_sources,
)

# Checks that tracing has made already.
_SETTLED = (torch.ops.aten._assert_tensor_metadata.default,)


def is_call(node: Node) -> bool:
    """Whether it is an operator on tensors, rather than plumbing or arithmetic on sizes."""
    if node.op != "call_function" or is_item(node) or node.target in _SETTLED:
        return False
    return not is_number(node) or node.target is torch.ops.aten._local_scalar_dense.default


@dataclass(frozen=True)
class _Output:
    """How a contiguous result of tilecast gets the strides that it has in eager mode."""

    order: list[int]
    strides: tuple[int, ...] | None  # Unless they are dynamic.
    dense: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> "_Output":
        order, strides = memory_order(tensor), tuple(map(size_of, tensor.stride()))
        known = all(isinstance(stride, int) for stride in strides)
        plain = list(range(tensor.dim()))
        return _Output(order or plain, strides if known else None, order is not None)

    def adopt(self, result: _core.Tensor) -> torch.Tensor:
        if self.order != sorted(self.order):
            result = result.permute(inverse(self.order))
        tensor: torch.Tensor = torch.from_dlpack(result.__dlpack__())
        if self.strides is None or tensor.stride() == self.strides:
            return tensor
        if self.dense:
            return tensor.as_strided_(tensor.shape, self.strides)
        spread = torch.empty_strided(tensor.shape, self.strides, dtype=tensor.dtype, device="cpu")
        # An axis that was expanded holds one element, which may be written only once.
        once = tuple(slice(None if stride else 1) for stride in self.strides)
        spread[once] = tensor[once]
        return spread


class Segment:
    """A compiled run of operators, as a function of PyTorch's tensors."""

    def __init__(self, lowering: Lowering, outputs: Sequence[Node], options: Mapping[str, Any]):
        self.__name__ = "tilecast"
        self.__module__ = __name__
        self._outputs = [_Output.of(example(node)) for node in outputs]
        for node, output in zip(outputs, self._outputs, strict=True):
            value = lowering.value(node).permute(output.order)
            lowering.builder.graph.output(node.name, value.node, [])
        self.inputs = lowering.inputs
        self._converters = [
            _as_length if node in lowering.lengths else np.array if is_number(node) else _shared
            for node in self.inputs
        ]
        self.model = _core._compile(lowering.builder.graph, **options)

    def __call__(self, *args: Any) -> list[torch.Tensor]:
        arrays = [convert(x) for convert, x in zip(self._converters, args, strict=True)]
        results = _core._call_on_openmp(torch.get_num_threads(), self.model._run_in_order, arrays)
        return [output.adopt(x) for output, x in zip(self._outputs, results, strict=True)]


def _shared(tensor: torch.Tensor) -> Any:
    """DLPack can't say that a tensor is still to be negated, or is all zeros and has no memory."""
    return to_dlpack(tensor.clone() if tensor.is_neg() or tensor._is_zerotensor() else tensor)


def _as_length(size: int) -> Any:
    return np.empty((size, 0), bool)


class Program:
    """`constants` are the values of those inputs that tilecast may take a snapshot of."""

    def __init__(
        self, module: GraphModule, options: Mapping[str, Any], constants: Mapping[Node, Any]
    ) -> None:
        self._options, self._constants = options, constants
        self._nodes: list[Node] = list(module.graph.nodes)
        self._sources = size_sources(self._nodes)
        self.calls = [node for node in self._nodes if is_call(node)]
        trial = Lowering(options.get("threads"), self._sources, {})
        for node in self.calls:
            trial.add(node)
        self._unsupported = trial.unsupported
        self.unsupported: list[Unsupported] = list(trial.unsupported.values())
        self.segments: list[Segment] = []
        self._module = GraphModule(module, self._rebuild(self._compile(self._steps())))

    def boxed(self) -> Callable[[list[Any]], Any]:
        """A function of a list of arguments. It empties that, to free each after its last use."""
        forward = self._module.forward

        def run(args: list[Any]) -> Any:
            # The graph has its casts already.
            with torch._C._DisableAutocast():
                return forward(args)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def _steps(self) -> list[Node | list[Node]]:
        """In order, the nodes that PyTorch must run and the runs of those that tilecast can."""
        steps: list[Node | list[Node]] = []
        for node in self._nodes:
            if node in self._unsupported or node.op in ("placeholder", "output"):
                steps.append(node)
            elif is_call(node) and not is_view(node):
                run = steps.pop() if steps and isinstance(steps[-1], list) else []
                assert isinstance(run, list)
                run += [node, *filter(is_item, node.users)]
                steps.append(run)
        return steps

    def _compile(self, steps: list[Node | list[Node]]) -> list[Node | tuple[Segment, list[Node]]]:
        """Goes backwards, since what a run must return follows from what later steps read."""
        placed = {node for step in steps for node in (step if isinstance(step, list) else [step])}
        needed: set[Node] = set()

        def need(nodes: Iterable[Node]) -> None:
            for node in set(nodes) - needed:
                needed.add(node)
                need(() if node in placed else node.all_input_nodes)

        compiled: list[Node | tuple[Segment, list[Node]]] = []
        for step in reversed(steps):
            if not isinstance(step, list):
                need(step.all_input_nodes)
                compiled.append(step)
            elif outputs := [node for node in step if node in needed and example(node) is not None]:
                segment = Segment(self._lower(step), outputs, self._options)
                self.segments.insert(0, segment)
                need(segment.inputs)
                compiled.append((segment, outputs))
        return compiled[::-1]

    def _lower(self, run: list[Node]) -> Lowering:
        lowering = Lowering(self._options.get("threads"), self._sources, self._constants)
        lowering.unsupported.update(self._unsupported)
        for node in filter(is_call, run):
            lowering.add(node)
            assert node not in lowering.unsupported, lowering.unsupported[node]
        return lowering

    def _rebuild(self, steps: list[Node | tuple[Segment, list[Node]]]) -> Graph:
        graph = Graph()
        graph.set_codegen(_BoxedCodeGen())
        copies: dict[Node, Any] = {}

        def copy(node: Node) -> Any:
            if node not in copies:
                absent = is_item(node) and "val" in node.meta and example(node) is None
                copies[node] = None if absent else graph.node_copy(node, copy)
            return copies[node]

        for step in steps:
            if not isinstance(step, tuple):
                copy(step)
                continue
            segment, outputs = step
            results = torch.fx.Proxy(graph.call_function(segment, tuple(map(copy, segment.inputs))))
            copies |= {node: results[place].node for place, node in enumerate(outputs)}
        return graph

"""From a PyTorch module to a Model that needs no PyTorch."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilecast import _core
from tilecast.torch._builder import Size, Value, shape_of, size_of
from tilecast.torch._lowering import (
    Lowering,
    check_tensor,
    example,
    is_number,
    listing,
    number_dtype,
)
from tilecast.torch._program import is_call
from tilecast.torch._table import decompositions

# A tensor, a tuple of arguments, or a mapping of keyword arguments.
Inputs = Any


def as_arguments(inputs: Inputs) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)), {}


def trace(model: Any, inputs: Inputs, dynamic_shapes: Any = None) -> ExportedProgram:
    """The module in the operators of the table, as far as decompositions lead there."""
    with torch.no_grad(), warnings.catch_warnings():
        # PyTorch warns of its own use of a deprecated class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        if not isinstance(model, ExportedProgram):
            model = torch.export.export(model, *as_arguments(inputs), dynamic_shapes=dynamic_shapes)
        return model.run_decompositions(decompositions(composite=True))


def _placeholders(program: ExportedProgram) -> Iterator[tuple[Node, Any]]:
    nodes = program.graph.find_nodes(op="placeholder")
    return zip(nodes, program.graph_signature.input_specs, strict=True)


def weights_of(program: ExportedProgram) -> dict[Node, Any]:
    stored = program.state_dict | program.constants
    return {
        node: stored[spec.target]
        for node, spec in _placeholders(program)
        if spec.kind != InputKind.USER_INPUT and spec.target in stored
    }


def _user_inputs(program: ExportedProgram) -> list[Node]:
    """Other arguments than tensors and dynamic integers are fixed at their examples' values."""
    nodes = [node for node, spec in _placeholders(program) if spec.kind == InputKind.USER_INPUT]
    return [node for node in nodes if isinstance(example(node), torch.Tensor | torch.SymInt)]


def _named_outputs(program: ExportedProgram) -> dict[str, Any]:
    """A result in a dictionary or a named tuple goes by its key."""
    written = [spec for spec in program.graph_signature.output_specs if spec.target]
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in written):
        raise NotImplementedError(
            f"the module writes to {', '.join(str(spec.target) for spec in written)}, but a Model "
            "keeps no state and never writes to an input; is the module in eval() mode?"
        )
    results = program.graph.output_node().args[0]
    tree = pytree.tree_unflatten(list(results), program.call_spec.out_spec)
    outputs = {}
    for path, result in pytree.tree_leaves_with_path(tree):
        keys = [str(key).strip("[].'") for key in path]
        numbered = not keys or isinstance(path[0], pytree.SequenceKey)
        if result is not None:
            outputs["_".join(["output"] * numbered + keys)] = result
    return outputs


class _Exporter:
    def __init__(self, program: ExportedProgram, threads: int | None) -> None:
        self._program = program
        self._lowering = Lowering(threads, {}, weights_of(program))
        self._g = self._lowering.builder
        self._names: dict[Size, Size] = {}
        # What tracing took for granted, each with its text.
        self._conditions: list[tuple[Value, str]] = []

    def build(self) -> _core._Graph:
        self._add_inputs()
        for node in filter(is_call, self._program.graph.nodes):
            self._add(node)
        if unsupported := self._lowering.unsupported:
            raise NotImplementedError(
                f"tilecast cannot run these operators:\n{listing(unsupported.values())}"
            )
        for name, result in _named_outputs(self._program).items():
            value = self._lowering.value(result) if isinstance(result, Node) else result
            value = value if isinstance(value, Value) else self._g.size(value)
            self._g.graph.output(name, self._guarded(value).node, self._axes(value.shape))
        return self._g.graph

    def _add(self, node: Node) -> None:
        if node.target is torch.ops.aten._assert_scalar.default:
            # One that can't be computed follows an operator that is refused.
            if isinstance(node.args[0], Node) and not self._lowering.unsupported:
                self._expect(size_of(example(node.args[0])))
        elif node.target is torch.ops.aten._assert_async.msg:
            holds = self._lowering.value(node.all_input_nodes[0]).reshape([]).to(torch.bool)
            self._conditions.append((holds, str(node.args[1])))
        elif node.target is torch.ops.aten._local_scalar_dense.default:
            item = self._lowering.value(node.all_input_nodes[0]).reshape([])
            self._g.bind(size_of(example(node)), item.to(number_dtype(example(node))), None)
        else:
            self._lowering.add(node)

    def _add_inputs(self) -> None:
        nodes = _user_inputs(self._program)
        numbers = [n for node in nodes for n in _numbers(example(node))]
        env: Any = next((n.node.shape_env for n in numbers if isinstance(n, torch.SymInt)), None)
        if env is not None:
            self._names = {
                symbol: sympy.Symbol(env.source_name_to_debug_name[source.name])
                for symbol, sources in env.var_to_sources.items()
                for source in sources
                if source.name in env.source_name_to_debug_name
            }
        values = [self._add_input(node) for node in nodes]
        for size, bounds in self._program.range_constraints.items():
            if self._g.knows(size):
                # Tracing assumes sizes of at least 2, and torch.export lets 0 and 1 pass.
                self._expect(bounds.lower <= 2 or sympy.Ge(size, bounds.lower, evaluate=False))
                self._expect(not bounds.upper.is_Integer or size <= bounds.upper)
        for guard in env.guards if env is not None else ():
            self._expect(env.simplify(guard.expr))
        for node, value in zip(nodes, values, strict=True):
            if not is_number(node):
                shape = shape_of(example(node))
                static = value.shape == shape
                self._lowering.define(
                    node, value if static else self._guarded(value).reshape(shape)
                )

    def _add_input(self, node: Node) -> Value:
        g, given = self._g, example(node)
        if is_number(node):
            value = g.input(node.name, torch.int64, [])
            g.bind(size_of(given), value, None)
            return value
        check_tensor(given)
        value = g.input(node.name, given.dtype, self._axes(shape_of(given)))
        for axis, (size, actual) in enumerate(zip(shape_of(given), value.shape, strict=True)):
            if not g.knows(size):
                # A Dim is a * symbol + b.
                (symbol,) = size.free_symbols
                factor, offset = size.as_poly().all_coeffs()
                g.bind(symbol, (g.size(actual) - offset) / factor, None)
            if not isinstance(size, int):
                text = f"axis {axis} of {node.name} == {size.xreplace(self._names)}"
                self._conditions.append((g.size(actual).equals(size), text))
        return value

    def _axes(self, shape: Sequence[Size]) -> list[int | str]:
        return [n if isinstance(n, int) else str(n.xreplace(self._names)) for n in shape]

    def _expect(self, condition: Size) -> None:
        if size_of(condition) is not True:
            self._conditions.append((self._g.size(condition), str(condition.xreplace(self._names))))

    def _guarded(self, value: Value) -> Value:
        """A check lasts only while its result is used, so both inputs and outputs get them all."""
        for holds, text in self._conditions:
            self._g.graph.set_source("the export's condition", text)
            value = self._g.native("Expect", value, holds.to(torch.int64)).shaped(value.shape)
        return value


def _numbers(given: Any) -> Sequence[Any]:
    return given.shape if isinstance(given, torch.Tensor) else [given]


def export(
    model: torch.nn.Module | ExportedProgram,
    example_inputs: Inputs = (),
    dynamic_shapes: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
) -> _core.Model:
    """Compiles a module, with a snapshot of its weights, into a Model.

    example_inputs: a tensor, a tuple of arguments, or a mapping of keyword arguments.
    dynamic_shapes: as for `torch.export.export`.
    options: those of `tilecast.load`.

    Raises NotImplementedError with the list of all operators that tilecast lacks.
    """
    options = options or {}
    graph = _Exporter(trace(model, example_inputs, dynamic_shapes), options.get("threads")).build()
    return _core._compile(graph, **options)

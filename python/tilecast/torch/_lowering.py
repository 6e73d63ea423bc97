"""Adds the nodes of an FX graph to a tilecast graph, through the table."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

# Importing these fills the table.
from tilecast.torch import (  # noqa: F401
    _aten_elementwise,
    _aten_images,
    _aten_indexing,
    _aten_layers,
    _aten_reductions,
    _aten_shapes,
)
from tilecast.torch._builder import DTYPES, Builder, Size, Value, require, shape_of, size_of
from tilecast.torch._table import TABLE

# The arguments that only say what the result is like.
_RESULT_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


@dataclass(frozen=True)
class Unsupported:
    """A call that tilecast cannot make, and the path of the module that it stands in."""

    operator: str
    module: str
    reason: str


def listing(calls: Iterable[Unsupported]) -> str:
    """One line for each operator and reason."""
    modules: dict[tuple[str, str], list[str]] = {}
    for call in calls:
        modules.setdefault((call.operator, call.reason), []).append(call.module or "the top module")
    lines = []
    for (name, reason), places in modules.items():
        more = f" and {len(places) - 1} more" if len(places) > 1 else ""
        lines.append(f"  {name} in {places[0]}{more}: {reason}")
    return "\n".join(lines)


def module_path(node: Node) -> str:
    """As `named_modules` has it. A gradient's is that of the operator that it comes from."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    path = str(list(stack.values())[-1][0]) if stack else ""
    # Dynamo writes the Python expression that led to the module, from one of the frame's variables.
    path = re.sub(r"^(getattr\()*[LG]\['\w+'\]|\._modules", "", path)
    return re.sub(r"(?:\[|, )'?([^'\])]+)'?[\])]", r".\1", path).lstrip(".")


def operator_name(node: Node) -> str:
    name = str(node.target) if hasattr(node.target, "_schema") else node.target.__name__
    return name.removesuffix(".default")


def example(node: Node) -> Any:
    """What tracing made of the node: a fake tensor, a symbolic number, or several."""
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(example(node), (*torch.types.py_sym_types, int, float))


def number_dtype(number: Any) -> torch.dtype:
    return {int: torch.int64, float: torch.float64, bool: torch.bool}[number.node.pytype]


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    return (
        is_view(node.all_input_nodes[0])
        if is_item(node)
        else getattr(node.target, "is_view", False)
    )


def check_tensor(tensor: torch.Tensor) -> None:
    require(tensor.device.type == "cpu", f"a tensor is on {tensor.device}")
    require(tensor.layout == torch.strided, f"{tensor.layout} is not supported")
    require(tensor.dtype in DTYPES, f"{tensor.dtype} is not supported")


def size_sources(nodes: Iterable[Node]) -> dict[Size, Node]:
    """For each symbolic size, a node that has it as an axis or else as its value."""
    sources: dict[Size, Node] = {}
    for node in sorted(nodes, key=lambda node: (node.op != "placeholder", is_number(node))):
        value = example(node)
        sizes = shape_of(value) if isinstance(value, torch.Tensor) else [size_of(value)]
        for size in sizes:
            if isinstance(size, sympy.Basic):
                sources.setdefault(size, node)
    return sources


class Lowering:
    """A tilecast graph under construction. Whatever it uses but was not given becomes an input."""

    def __init__(
        self, threads: int | None, sources: Mapping[Size, Node], constants: Mapping[Node, Any]
    ) -> None:
        self.builder = Builder(threads, self._find_size)
        self.inputs: list[Node] = []
        # The numbers among them that are passed as the length of an empty tensor.
        self.lengths: set[Node] = set()
        self.unsupported: dict[Node, Unsupported] = {}
        self._sources = sources
        self._constants = constants
        self._values: dict[Node, Any] = {}

    def add(self, node: Node) -> None:
        """Adds a call, or lists it in `unsupported`."""
        try:
            self._values[node] = self._lower(node)
        except (NotImplementedError, ValueError, IndexError) as error:
            self.unsupported[node] = Unsupported(operator_name(node), module_path(node), str(error))

    def define(self, node: Node, value: Value) -> None:
        self._values[node] = self._finish(value, example(node))

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._find(node)
        return self._values[node]

    def _find(self, node: Node) -> Any:
        if is_number(node):
            return size_of(example(node))
        parent = node.all_input_nodes[0] if is_item(node) else node
        if is_view(node) and parent.target in TABLE and parent not in self.unsupported:
            return self._lower(node)
        if is_item(node) and parent in self._values:
            return self._lower(node)
        require(isinstance(example(node), torch.Tensor), "an argument is no tensor")
        check_tensor(example(node))
        if node in self._constants:
            return self._finish(
                self.builder.constant(self._constants[node].detach()), example(node)
            )
        return self._import(node)

    def _import(self, node: Node) -> Value:
        g, tensor = self.builder, example(node)
        shape = shape_of(tensor)
        value = g.input(
            node.name, tensor.dtype, [n if isinstance(n, int) else str(n) for n in shape]
        )
        self.inputs.append(node)
        if any(not isinstance(size, int) and g.knows(size) for size in shape):
            # Each axis of an input is a symbol of its own, until a reshape says which are equal.
            self._finish(value, tensor)
            value = value.apply("Reshape", shape, allowzero=1)
        return self._finish(value, tensor)

    def _find_size(self, size: Size) -> Value:
        require(size in self._sources, f"the number {size} cannot be computed")
        g, node = self.builder, self._sources[size]
        if not is_number(node):
            value: Value = self.value(node)
            return value.apply("Shape").apply("Gather", value.shape.index(size))
        self.inputs.append(node)
        number = example(node)
        if size.is_integer and number.node.shape_env.bound_sympy(size).lower >= 0:
            # As an axis it joins the scalar program, which lets shapes be known while compiling.
            self.lengths.add(node)
            return g.input(node.name, torch.bool, [str(size), 0]).apply("Shape").apply("Gather", 0)
        return g.input(node.name, number_dtype(number), [])

    def _lower(self, node: Node) -> Any:
        if is_item(node):
            return self.value(node.all_input_nodes[0])[node.args[1]]
        require(node.target in TABLE, "tilecast has no such operator")
        result = example(node)
        several = isinstance(result, Sequence)
        examples = result if several else [result]
        tensors = [x for x in examples if x is not None]
        for tensor in tensors:
            check_tensor(tensor)
        args, options = self._arguments(node)
        g, path = self.builder, module_path(node)
        label = f"{path}/{node.name}" if path else node.name
        g.graph.set_source(operator_name(node).split(".")[1], label)
        g.dtype, g.shape = tensors[0].dtype, shape_of(tensors[0])
        if all(0 in shape_of(tensor) for tensor in tensors):
            values = [x is not None and g.full(shape_of(x), 0, x.dtype) for x in examples]
        else:
            values = TABLE[node.target](g, *args, **options)
            values = values if several else [values]
        used = {user.args[1] for user in node.users if is_item(user)} if several else {0}
        finished = {
            i: self._finish(values[i], examples[i]) for i in used if examples[i] is not None
        }
        for value in finished.values():
            g.graph.name((value, *value.bases)[-1].node, label)
        return finished if several else finished[0]

    def _arguments(self, node: Any) -> tuple[list[Any], dict[str, Any]]:
        args, options = [], {}
        for place, formal in enumerate(node.target._schema.arguments):
            if formal.name in _RESULT_OPTIONS:
                continue
            given = node.kwargs.get(formal.name, formal.default_value)
            given = node.args[place] if place < len(node.args) else given
            given = map_aggregate(given, lambda x: self.value(x) if isinstance(x, Node) else x)
            if formal.kwarg_only:
                options[formal.name] = given
            else:
                args.append(given)
        return args, options

    def _finish(self, value: Any, tensor: torch.Tensor) -> Value:
        """Gives a result the dtype and the shape that tracing found for it."""
        value = (value() if callable(value) else value).to(tensor.dtype)
        shape = shape_of(tensor)
        value = value if shape else value.reshape([])
        found = self.builder.graph.shape(value.node)
        pairs = zip(found, shape, strict=False)
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        require(len(found) == len(shape) and not differ, f"it would have the shape {found}")
        for axis, size in enumerate(shape):
            self.builder.bind(size, value, axis)
        result: Value = value.shaped(shape)
        result.example = tensor
        return result

"""The graph builder in PyTorch's terms: its dtypes, and sizes that are SymPy expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
import torch

from tilecast import _core

# A number, or a SymPy expression. Unlike a SymInt, it can be compared without adding a guard.
Size: TypeAlias = Any
# A Value, a number or a SymPy expression.
Operand: TypeAlias = Any

# ONNX's number for each dtype that tilecast has.
DTYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.uint32: 12,
    torch.uint64: 13,
    torch.bfloat16: 16,
}
END = 2**63 - 1


def require(condition: object, reason: str) -> None:
    """Leaves the current operator to PyTorch unless the condition holds."""
    if not condition:
        raise NotImplementedError(reason)


def size_of(number: Any) -> Size:
    """A SymInt, SymFloat or SymBool as its expression, and a known one as a number."""
    value = number.node.expr if isinstance(number, torch.types.py_sym_types) else number
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    if isinstance(value, sympy.Number):
        return int(value) if value.is_Integer else float(value)
    return value


def shape_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(size_of(size) for size in tensor.shape)


def widened(dtype: torch.dtype) -> torch.dtype:
    """The dtype that PyTorch computes in for this one."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _binary(type: str, mirrored: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        operands = (self, self.builder.lift(other, self.dtype))
        return self.builder.op(type, *(operands[::-1] if mirrored else operands))

    return method


class Value:
    """A node of the graph. Its operators convert the other operand to its dtype."""

    def __init__(self, builder: Builder, node: int) -> None:
        self.builder = builder
        self.node = node
        # What it is a reshape of, and what that is a reshape of, and so on.
        self.bases: tuple[Value, ...] = ()
        # What tracing made of it, if it is an argument of an ATen operator.
        self.example: Any = None

    @cached_property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.builder.graph.dtype(self.node))
        return dtype

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        sizes = self.builder.graph.shape(self.node)
        for axis, size in enumerate(sizes):
            if isinstance(size, str):
                self.builder.bind(sympy.Symbol(size, integer=True), self, axis)
        return tuple(sympy.Symbol(s, integer=True) if isinstance(s, str) else s for s in sizes)

    @property
    def rank(self) -> int:
        return len(self.shape)

    __add__ = __radd__ = _binary("Add")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", mirrored=True)
    __mul__ = __rmul__ = _binary("Mul")
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", mirrored=True)
    __mod__, __pow__, __matmul__ = _binary("Mod"), _binary("Pow"), _binary("MatMul")
    __and__, __or__, __xor__ = _binary("BitwiseAnd"), _binary("BitwiseOr"), _binary("BitwiseXor")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    equals, maximum, minimum = _binary("Equal"), _binary("Max"), _binary("Min")

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __invert__(self) -> Value:
        return self.apply("BitwiseNot")

    def __floordiv__(self, other: Operand) -> Value:
        """For integers."""
        quotient: Value = (self - self % other) / other
        return quotient

    def apply(self, type: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.builder.op(type, self, *inputs, **attributes)

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.apply("Cast", to=DTYPES[dtype])

    def widened(self) -> Value:
        return self.to(widened(self.dtype))

    def where(self, condition: Value, other: Operand) -> Value:
        return condition.apply("Where", self, self.builder.lift(other, self.dtype))

    def reshape(self, shape: Sequence[Size]) -> Value:
        """Reshapes never stack, so one that undoes another leaves nothing to hinder a fusion."""
        forms = (self, *self.bases)
        for same in forms:
            if same.shape == tuple(shape):
                return same
        result = forms[-1].apply("Reshape", shape, allowzero=1).shaped(shape)
        result.bases = forms
        return result

    def shaped(self, shape: Sequence[Size]) -> Value:
        """The same node, whose shape is known to be this."""
        result = Value(self.builder, self.node)
        result.bases, result.shape = self.bases, tuple(shape)
        return result

    def unsqueeze(self, axis: int) -> Value:
        axis %= self.rank + 1
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def at_least_1d(self) -> Value:
        """PyTorch lets a tensor of no axes be indexed and reduced along axis 0."""
        return self.reshape(self.shape or [1])

    def expand(self, shape: Sequence[Size]) -> Value:
        return self if self.shape == tuple(shape) else self.apply("Expand", shape).shaped(shape)

    def permute(self, axes: Sequence[int]) -> Value:
        axes = [axis % self.rank for axis in axes]
        if axes == sorted(axes):
            return self
        return self.apply("Transpose", perm=axes).shaped([self.shape[axis] for axis in axes])

    def transpose(self, first: int, second: int) -> Value:
        axes = list(range(self.rank))
        if axes:
            axes[first], axes[second] = axes[second], axes[first]
        return self.permute(axes)

    def slice(self, axis: int, start: Size, end: Size = END, step: Size = 1) -> Value:
        return self.apply("Slice", [start], [end], [axis], [step])

    def reduce(self, type: str, axes: Sequence[int], keep: bool = False) -> Value:
        return self.apply(type, list(axes), keepdims=keep, noop_with_empty_axes=1)


# SymPy's and PyTorch's functions of sizes, by their class names. Each folds its arguments.
_FOLDS: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "And": operator.and_,
    "CleanDiv": operator.floordiv,
    "Equality": Value.equals,
    "FloatPow": operator.pow,
    "FloatTrueDiv": operator.truediv,
    "FloorDiv": operator.floordiv,
    "GreaterThan": operator.ge,
    "IntTrueDiv": lambda a, b: a.to(torch.float64) / b,
    "LessThan": operator.le,
    "Max": Value.maximum,
    "Min": Value.minimum,
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Or": operator.or_,
    "PythonMod": operator.mod,
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "Unequality": lambda a, b: ~a.equals(b),
}
_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "CeilToInt": lambda x: x.apply("Ceil").to(torch.int64),
    "FloorToInt": lambda x: x.apply("Floor").to(torch.int64),
    "Not": operator.invert,
    "OpaqueUnaryFn_sqrt": lambda x: x.to(torch.float64).apply("Sqrt"),
    "ToFloat": lambda x: x.to(torch.float64),
    "TruncToInt": lambda x: x.to(torch.int64),
}


class Builder:
    """Adds operators to a graph. A list among their inputs stands for an int64 tensor of sizes."""

    def __init__(self, threads: int | None, find_size: Callable[[Size], Value]) -> None:
        self.graph = _core._Graph(threads)
        # Of the first result of the ATen operator that is being added.
        self.dtype = torch.float32
        self.shape: tuple[Size, ...] = ()
        self._find_size = find_size
        self._axes: dict[Size, tuple[Value, int]] = {}
        self._sizes: dict[Size, Value] = {}

    def input(self, name: str, dtype: torch.dtype, shape: Sequence[int | str]) -> Value:
        return Value(self, self.graph.input(name, str(dtype).removeprefix("torch."), shape))

    def constant(self, array: object) -> Value:
        return Value(self, self.graph.constant(array))

    def op(self, type: str, *inputs: Operand, **attributes: Any) -> Value:
        """An ONNX operator of the newest opset. An input that is None is left out."""
        return self.ops(1, type, *inputs, **attributes)[0]

    def ops(self, outputs: int, type: str, *inputs: Operand, **attributes: Any) -> list[Value]:
        nodes = [None if x is None else self._node(x) for x in inputs]
        return [Value(self, n) for n in self.graph.onnx(type, nodes, _plain(attributes), outputs)]

    def native(self, name: str, *inputs: Operand, **attributes: Any) -> Value:
        """One of tilecast's own operators."""
        nodes = [self._node(x) for x in inputs]
        return Value(self, self.graph.operator(name, nodes, _plain(attributes)))

    def lift(self, x: Operand, dtype: torch.dtype) -> Value:
        if isinstance(x, Value):
            return x.to(dtype)
        require(not isinstance(x, complex), "complex numbers are not supported")
        return self.size(x).to(dtype)

    def full(self, shape: Sequence[Size], value: Operand, dtype: torch.dtype) -> Value:
        return self.lift(value, dtype).expand(shape)

    def positions(self, size: Size) -> Value:
        return self.op("Range", 0, size, 1).shaped([size])

    def concat(self, pieces: Sequence[Value], axis: int) -> Value:
        return pieces[0] if len(pieces) == 1 else self.op("Concat", *pieces, axis=axis)

    def bind(self, size: Size, value: Value, axis: int | None) -> None:
        """Says that `size` is that axis of `value`, or the value itself, unless it is known."""
        if self.knows(size):
            return
        if axis is None:
            self._sizes[size] = value
        else:
            self._axes[size] = (value, axis)

    def knows(self, size: Size) -> bool:
        if not isinstance(size, sympy.Basic) or size in self._axes or size in self._sizes:
            return True
        return not size.is_Symbol and all(map(self.knows, size.args))

    def size(self, size: Size) -> Value:
        """A number or an expression as a value of no axes."""
        size = size_of(size)
        if not isinstance(size, sympy.Basic):
            return self.constant(np.array(size))
        if size not in self._sizes:
            self._sizes[size] = self._compute(size)
        return self._sizes[size]

    def _compute(self, size: Size) -> Value:
        if size in self._axes:
            value, axis = self._axes[size]
            return value.apply("Shape", start=axis, end=axis + 1).reshape([])
        name = type(size).__name__
        if name == "Pow" and size.exp.is_Integer and size.exp > 0:
            return reduce(operator.mul, [self.size(size.base)] * int(size.exp))
        if name == "floor":  # What `//` makes of SymPy's integers.
            dividend, divisor = size.args[0].as_numer_denom()
            return self.size(dividend) // self.size(divisor)
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](self.size(size.args[0]))
        if name not in _FOLDS:
            return self._find_size(size)
        args = [self.size(arg) for arg in size.args]
        real = any(arg.dtype.is_floating_point for arg in args)
        return reduce(_FOLDS[name], [arg.to(torch.float64) if real else arg for arg in args])

    def _node(self, x: Operand) -> int:
        if isinstance(x, Value):
            return x.node
        if not isinstance(x, Sequence):
            return self.size(x).node
        sizes = [size_of(size) for size in x]
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.array(sizes, np.int64)).node
        return self.concat([self.size(size).reshape([1]) for size in sizes], 0).node


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    for name, value in attributes.items():
        items = value if isinstance(value, list) else [value]
        require(not any(isinstance(x, sympy.Basic) for x in items), f"its {name} must be constant")
    return {name: int(x) if isinstance(x, bool) else x for name, x in attributes.items()}

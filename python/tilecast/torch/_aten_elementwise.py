"""The table's arithmetic, comparisons, logic and activations."""

import math
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from tilecast.torch._builder import Builder, Operand, Value, require, widened
from tilecast.torch._table import lowers


def _pointwise(names: str, formula: Callable[..., Value], operands: int = 1) -> None:
    """The first arguments are converted to the dtype in which the result is computed."""

    def entry(g: Builder, *args: Any, **options: Any) -> Value:
        # Bools are added and multiplied as integers, and the result is then true where it is not 0.
        dtype = torch.int32 if g.dtype == torch.bool else widened(g.dtype)
        lifted = [None if x is None else g.lift(x, dtype) for x in args[:operands]]
        return formula(*lifted, *args[operands:], **options)

    lowers(names)(entry)


def _named(type: str) -> Callable[..., Value]:
    return lambda x, *others: x.apply(type, *others)


def _rounding(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: formula(x) if x.dtype.is_floating_point else x


def scaled(x: Value, factor: Operand) -> Value:
    return x if factor == 1 else x * factor


def _trunc(x: Value) -> Value:
    return x.apply("Ceil").where(x < 0, x.apply("Floor"))


def _floor_divide(a: Value, b: Value) -> Value:
    """Python's, which goes by the remainder: the quotient may round up to a whole number."""
    rest = a.apply("Mod", b, fmod=1)
    whole = (a - rest) / b
    whole = (whole - 1).where(~rest.equals(0) & ((rest < 0) ^ (b < 0)), whole)
    if not a.dtype.is_floating_point:
        return whole
    below = whole.apply("Floor")
    return (a / b).where(b.equals(0), (below + 1).where(whole - below > 0.5, below))


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    return _rounding(_trunc)(a / b) if rounding_mode else a / b


def _power(x: Value, exponent: Operand) -> Value:
    if exponent in (0.5, -0.5):
        return x.apply("Sqrt") if exponent > 0 else 1 / x.apply("Sqrt")
    return x.apply("Pow", x.builder.lift(exponent, x.dtype))


def _clamp(x: Value, low: Value | None, high: Value | None = None) -> Value:
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


def _expm1(x: Value) -> Value:
    """As tanh(x / 2) * (exp(x) + 1), which does not cancel near zero."""
    return (x * 0.5).apply("Tanh") * (x.apply("Exp") + 1)


def _atan2(y: Value, x: Value) -> Value:
    def side(z: Value) -> Value:
        """-1 or 1, also for a zero."""
        return z.builder.lift(-1, z.dtype).where((z < 0) | (1 / z < 0), 1)

    ratio = (side(y) * side(x)).where(y.apply("IsInf") & x.apply("IsInf"), y / x)
    angle = y.where(y.equals(0) & x.equals(0), ratio).apply("Atan")
    return (angle + side(y) * math.pi).where(side(x) < 0, angle)


def _elu(x: Value, alpha: Operand, scale: Operand, input_scale: Operand) -> Value:
    return scaled(x, scale).where(x > 0, _expm1(scaled(x, input_scale)) * (alpha * scale))


def _softplus(x: Value, beta: Operand, threshold: Operand) -> Value:
    steep = scaled(x, beta)
    return x.where(steep > threshold, scaled(steep.apply("Softplus"), 1 / beta))


def _gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    if approximate == "none":
        density = (x * x * -0.5).apply("Exp") * (1 / math.sqrt(2 * math.pi))
        return grad * ((x * math.sqrt(0.5)).apply("Erf") * 0.5 + 0.5 + x * density)
    scale, cubic = math.sqrt(8 / math.pi), 0.044715
    gate = (x * (x * x * (scale * cubic) + scale)).apply("Sigmoid")
    return grad * gate * (1 + x * (1 - gate) * (x * x * (3 * scale * cubic) + scale))


def _silu_backward(grad: Value, x: Value) -> Value:
    gate = x.apply("Sigmoid")
    return grad * gate * (1 + x * (1 - gate))


def _mish_backward(grad: Value, x: Value) -> Value:
    gate = x.apply("Softplus").apply("Tanh")
    return grad * (gate + x * x.apply("Sigmoid") * (1 - gate * gate))


_SAME_NAMES = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Log1p Neg Reciprocal Relu Sigmoid Sin
    Sinh Sqrt Tan Tanh
"""
for _name in _SAME_NAMES.split():
    _pointwise(_name.lower(), _named(_name))
for _name in ("Ceil", "Floor", "Round"):
    _pointwise(_name.lower(), _rounding(_named(_name)))

_pointwise("trunc", _rounding(_trunc))
_pointwise("sign sgn", lambda x: (x > 0).to(x.dtype) - (x < 0))
_pointwise("rsqrt", lambda x: _power(x, -0.5))
_pointwise("exp2", lambda x: x.builder.lift(2, x.dtype) ** x)
_pointwise("expm1", _expm1)
_pointwise("log2", lambda x: x.apply("Log") / math.log(2))
_pointwise("log10", lambda x: x.apply("Log") / math.log(10))

_pointwise("add.Tensor add.Scalar", lambda a, b, alpha: a + scaled(b, alpha), 2)
_pointwise("sub.Tensor sub.Scalar", lambda a, b, alpha: a - scaled(b, alpha), 2)
_pointwise("rsub.Tensor rsub.Scalar", lambda a, b, alpha: b - scaled(a, alpha), 2)
_pointwise("mul.Tensor mul.Scalar", operator.mul, 2)
_pointwise("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor", _divide, 2)
_pointwise("atan2", _atan2, 2)
_pointwise("floor_divide floor_divide.Scalar", _floor_divide, 2)
_pointwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", operator.mod, 2)
_pointwise("fmod.Tensor fmod.Scalar", lambda a, b: a.apply("Mod", b, fmod=1), 2)
_pointwise("pow.Tensor_Tensor pow.Scalar", operator.pow, 2)
_pointwise("pow.Tensor_Scalar", _power)
_pointwise("maximum clamp_min clamp_min.Tensor", Value.maximum, 2)
_pointwise("minimum clamp_max clamp_max.Tensor", Value.minimum, 2)
_pointwise("clamp clamp.Tensor hardtanh", _clamp, 3)

_pointwise("gelu", lambda x, approximate: x.apply("Gelu", approximate=approximate))
_pointwise("silu", lambda x: x * x.apply("Sigmoid"))
_pointwise("elu", _elu)
_pointwise("softplus", _softplus)
_pointwise("hardsigmoid", lambda x: x.apply("HardSigmoid", alpha=1 / 6, beta=0.5))
_pointwise("hardswish", _named("HardSwish"))
_pointwise("leaky_relu _prelu_kernel", _named("PRelu"), 2)

_pointwise("gelu_backward", _gelu_backward, 2)
_pointwise("silu_backward", _silu_backward, 2)
_pointwise("mish_backward", _mish_backward, 2)
_pointwise("sigmoid_backward", lambda grad, y: grad * (1 - y) * y, 2)
_pointwise("tanh_backward", lambda grad, y: grad * (1 - y * y), 2)
_pointwise("threshold_backward", lambda grad, x, limit: grad.where(~(x <= limit), 0), 2)


def _common_dtype(a: Operand, b: Operand) -> torch.dtype:
    def stand_in(x: Operand) -> Any:
        if isinstance(x, sympy.Basic):
            return 0 if x.is_integer else 0.0
        return (
            torch.empty([1] * x.rank, dtype=x.dtype, device="meta") if isinstance(x, Value) else x
        )

    return torch.result_type(stand_in(a), stand_in(b))


def _comparison(name: str, compare: Callable[[Value, Value], Value]) -> None:
    @lowers(f"{name}.Tensor {name}.Scalar")
    def entry(g: Builder, a: Value, b: Operand) -> Value:
        dtype = _common_dtype(a, b)
        return compare(a.to(dtype), g.lift(b, dtype))


def _logic(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @lowers(f"logical_{name} bitwise_{name}.Tensor bitwise_{name}.Scalar")
    @lowers(f"bitwise_{name}.Scalar_Tensor")
    def entry(g: Builder, a: Operand, b: Operand) -> Value:
        return combine(g.lift(a, g.dtype), b)


for _name in ("lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))
_comparison("eq", Value.equals)
_comparison("ne", lambda a, b: ~a.equals(b))
_logic("and", operator.and_)
_logic("or", operator.or_)
_logic("xor", operator.xor)


@lowers("logical_not bitwise_not")
def _not(g: Builder, x: Value) -> Value:
    return ~x.to(g.dtype)


@lowers("isnan")
def _isnan(g: Builder, x: Value) -> Value:
    return ~x.equals(x)


@lowers("isinf")
def _isinf(g: Builder, x: Value) -> Value:
    return x.apply("IsInf") if x.dtype.is_floating_point else g.full(g.shape, False, g.dtype)


@lowers("where.self")
def _where(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    return a.to(g.dtype).where(condition.to(torch.bool), b)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(g: Builder, x: Value, mask: Value, value: Operand) -> Value:
    require(mask.dtype == torch.bool, "the mask must be bool")
    return g.lift(value, x.dtype).where(mask, x)

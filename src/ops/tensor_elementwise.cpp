// Each public elementwise function: its promotion and its formula.
#include <tilecast/elementwise.h>

#include <limits>

#include "base/check.h"
#include "expr/formulas.h"
#include "ops/eager_map.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

using Args = std::span<const Expr>;
using Arg = TensorOrScalar;
using Out = const Tensor&;
using enum Promotion;

template <Fn kFn>
Expr primitive(Args x) {
  return Expr::apply(kFn, x);
}

template <Fn kFn>
Expr mirrored(Args x) {
  return Expr::apply(kFn, {x[1], x[0]});
}

template <Expr (*kFormula)(const Expr&)>
Expr unary(Args x) {
  return kFormula(x[0]);
}

/// On bools a sum is an "or", and a product an "and".
template <Fn kOnNumbers, Fn kOnBools>
Expr arithmetic(Args x) {
  return Expr::apply(x[0].dtype() == DType::boolean ? kOnBools : kOnNumbers, x);
}

/// Integers are whole already.
template <Fn kFn>
Expr rounding(Args x) {
  return is_floating(x[0].dtype()) ? Expr::apply(kFn, x) : x[0];
}

Expr truncated(const Expr& x) {
  if (!is_floating(x.dtype())) return x;
  return select(less(x, x.like(0)), Expr::apply(Fn::ceil, {x}), Expr::apply(Fn::floor, {x}));
}

/// Goes by the remainder, since a rounded quotient can reach the next whole number.
Expr floored_quotient(Args x) {
  const Expr zero = x[0].like(0);
  const Expr rest = Expr::apply(Fn::fmod, x);
  const Expr below =
      select(less(x[1], zero), less(zero, rest), less(rest, zero)).cast(zero.dtype());
  if (!is_floating(zero.dtype())) return x[0] / x[1] - below;
  const Expr whole = Expr::apply(Fn::round, {(x[0] - rest) / x[1]}) - below;
  return select(equal(x[1], zero), x[0] / x[1], whole);
}

Expr compared_with_infinity(Fn fn, const Expr& x) {
  const Expr value = is_floating(x.dtype()) ? x : x.cast(DType::float32);
  return Expr::apply(
      fn, {Expr::apply(Fn::abs, {value}), value.like(std::numeric_limits<double>::infinity())});
}

Expr unequal(Args x) { return invert(equal(x[0], x[1])); }
Expr squared(Args x) { return x[0] * x[0]; }
Expr inverse_root(Args x) { return reciprocal(Expr::apply(Fn::sqrt, x)); }
Expr infinite(Args x) { return compared_with_infinity(Fn::equal, x[0]); }
Expr finite(Args x) { return compared_with_infinity(Fn::less, x[0]); }
Expr truncated_quotient(Args x) { return truncated(x[0] / x[1]); }
Expr plus_scaled(Args x) { return x[0] + x[1] * x[2]; }
Expr minus_scaled(Args x) { return x[0] - x[1] * x[2]; }
Expr clamped(Args x) { return min(max(x[0], x[1]), x[2]); }

using F = ElementFunction;

}  // namespace

// clang-format off
Tensor add(Arg a, Arg b, Out out) { return F{"add", common, arithmetic<Fn::add, Fn::bit_or>}({a, b}, out); }
Tensor sub(Arg a, Arg b, Out out) { return F{"sub", common, primitive<Fn::sub>}({a, b}, out); }
Tensor mul(Arg a, Arg b, Out out) { return F{"mul", common, arithmetic<Fn::mul, Fn::bit_and>}({a, b}, out); }
Tensor div(Arg a, Arg b, Out out) { return F{"div", floating, primitive<Fn::div>}({a, b}, out); }
Tensor floor_divide(Arg a, Arg b, Out out) { return F{"floor_divide", common, floored_quotient}({a, b}, out); }
Tensor trunc_divide(Arg a, Arg b, Out out) { return F{"trunc_divide", common, truncated_quotient}({a, b}, out); }
Tensor remainder(Arg a, Arg b, Out out) { return F{"remainder", common, primitive<Fn::mod>}({a, b}, out); }
Tensor fmod(Arg a, Arg b, Out out) { return F{"fmod", common, primitive<Fn::fmod>}({a, b}, out); }
Tensor minimum(Arg a, Arg b, Out out) { return F{"minimum", common, primitive<Fn::min>}({a, b}, out); }
Tensor maximum(Arg a, Arg b, Out out) { return F{"maximum", common, primitive<Fn::max>}({a, b}, out); }
Tensor add_scaled(Arg a, Arg b, Scalar alpha, Out out) { return F{"add_scaled", common, plus_scaled}({a, b, alpha}, out); }
Tensor sub_scaled(Arg a, Arg b, Scalar alpha, Out out) { return F{"sub_scaled", common, minus_scaled}({a, b, alpha}, out); }

Tensor eq(Arg a, Arg b, Out out) { return F{"eq", comparison, primitive<Fn::equal>}({a, b}, out); }
Tensor ne(Arg a, Arg b, Out out) { return F{"ne", comparison, unequal}({a, b}, out); }
Tensor lt(Arg a, Arg b, Out out) { return F{"lt", comparison, primitive<Fn::less>}({a, b}, out); }
Tensor le(Arg a, Arg b, Out out) { return F{"le", comparison, primitive<Fn::less_equal>}({a, b}, out); }
Tensor gt(Arg a, Arg b, Out out) { return F{"gt", comparison, mirrored<Fn::less>}({a, b}, out); }
Tensor ge(Arg a, Arg b, Out out) { return F{"ge", comparison, mirrored<Fn::less_equal>}({a, b}, out); }

Tensor bitwise_and(Arg a, Arg b, Out out) { return F{"bitwise_and", common, primitive<Fn::bit_and>}({a, b}, out); }
Tensor bitwise_or(Arg a, Arg b, Out out) { return F{"bitwise_or", common, primitive<Fn::bit_or>}({a, b}, out); }
Tensor bitwise_xor(Arg a, Arg b, Out out) { return F{"bitwise_xor", common, primitive<Fn::bit_xor>}({a, b}, out); }
Tensor logical_and(Arg a, Arg b, Out out) { return F{"logical_and", logical, primitive<Fn::bit_and>}({a, b}, out); }
Tensor logical_or(Arg a, Arg b, Out out) { return F{"logical_or", logical, primitive<Fn::bit_or>}({a, b}, out); }
Tensor logical_xor(Arg a, Arg b, Out out) { return F{"logical_xor", logical, primitive<Fn::bit_xor>}({a, b}, out); }
Tensor bitwise_not(const Tensor& x, Out out) { return F{"bitwise_not", common, unary<invert>}({x}, out); }
Tensor logical_not(const Tensor& x, Out out) { return F{"logical_not", logical, unary<invert>}({x}, out); }

Tensor neg(const Tensor& x, Out out) { return F{"neg", common, primitive<Fn::neg>}({x}, out); }
Tensor abs(const Tensor& x, Out out) { return F{"abs", common, primitive<Fn::abs>}({x}, out); }
Tensor sign(const Tensor& x, Out out) { return F{"sign", common, unary<sign>}({x}, out); }
Tensor square(const Tensor& x, Out out) { return F{"square", common, squared}({x}, out); }
Tensor relu(const Tensor& x, Out out) { return F{"relu", common, unary<relu>}({x}, out); }
Tensor floor(const Tensor& x, Out out) { return F{"floor", common, rounding<Fn::floor>}({x}, out); }
Tensor ceil(const Tensor& x, Out out) { return F{"ceil", common, rounding<Fn::ceil>}({x}, out); }
Tensor trunc(const Tensor& x, Out out) { return F{"trunc", common, unary<truncated>}({x}, out); }
Tensor round(const Tensor& x, Out out) { return F{"round", common, rounding<Fn::round>}({x}, out); }

Tensor reciprocal(const Tensor& x, Out out) { return F{"reciprocal", floating, unary<reciprocal>}({x}, out); }
Tensor sqrt(const Tensor& x, Out out) { return F{"sqrt", floating, primitive<Fn::sqrt>}({x}, out); }
Tensor rsqrt(const Tensor& x, Out out) { return F{"rsqrt", floating, inverse_root}({x}, out); }
Tensor exp(const Tensor& x, Out out) { return F{"exp", floating, primitive<Fn::exp>}({x}, out); }
Tensor log(const Tensor& x, Out out) { return F{"log", floating, primitive<Fn::log>}({x}, out); }
Tensor log1p(const Tensor& x, Out out) { return F{"log1p", floating, primitive<Fn::log1p>}({x}, out); }
Tensor sin(const Tensor& x, Out out) { return F{"sin", floating, primitive<Fn::sin>}({x}, out); }
Tensor cos(const Tensor& x, Out out) { return F{"cos", floating, primitive<Fn::cos>}({x}, out); }
Tensor tanh(const Tensor& x, Out out) { return F{"tanh", floating, primitive<Fn::tanh>}({x}, out); }
Tensor erf(const Tensor& x, Out out) { return F{"erf", floating, primitive<Fn::erf>}({x}, out); }
Tensor sigmoid(const Tensor& x, Out out) { return F{"sigmoid", floating, primitive<Fn::sigmoid>}({x}, out); }

Tensor isnan(const Tensor& x, Out out) { return F{"isnan", comparison, unary<is_nan>}({x}, out); }
Tensor isinf(const Tensor& x, Out out) { return F{"isinf", comparison, infinite}({x}, out); }
Tensor isfinite(const Tensor& x, Out out) { return F{"isfinite", comparison, finite}({x}, out); }
// clang-format on

Tensor pow(Arg a, Arg b, Out out) {
  // The general power is a library call for each element.
  if (b.tensor() == nullptr && a.tensor() != nullptr && result_type({a, b}) == a.dtype()) {
    const auto exponent = b.scalar().as<double>();
    if (exponent == 2) return square(*a.tensor(), out);
    if (exponent == 0.5) return sqrt(*a.tensor(), out);
    if (exponent == 3) {
      return F{"cube", common, [](Args x) { return squared(x) * x[0]; }}({a}, out);
    }
  }
  return F{"pow", common, primitive<Fn::pow>}({a, b}, out);
}

Tensor clamp(const Tensor& x, std::optional<Arg> min, std::optional<Arg> max, Out out) {
  check(min || max, "clamp needs a min or a max");
  if (min && max) return F{"clamp", common, clamped}({x, *min, *max}, out);
  return min ? maximum(x, *min, out) : minimum(x, *max, out);
}

Tensor where(const Tensor& condition, Arg a, Arg b, Out out) {
  return F{"where", selection, primitive<Fn::select>}({condition, a, b}, out);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value, Out out) {
  return where(mask, from_scalar(value, x.dtype()), x, out);
}

}  // namespace tilecast

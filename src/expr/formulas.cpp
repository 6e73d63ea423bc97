// The functions that are composed from primitives.
#include "expr/formulas.h"

#include <cmath>
#include <numbers>

namespace tilecast {
namespace {

/// Applies `formula` to a 16-bit float in float32, so that its result is rounded only once.
Expr rounded_once(const Expr& x, const auto& formula) {
  const bool narrow = is_floating(x.dtype()) && size_of(x.dtype()) == 2;
  return formula(narrow ? x.cast(DType::float32) : x).cast(x.dtype());
}

}  // namespace

Expr invert(const Expr& x) {
  // A constant holds the value itself, so an unsigned one has no bits beyond its width.
  const int bits = x.dtype() == DType::boolean ? 1 : 8 * info(x.dtype()).size;
  const bool all = info(x.dtype()).kind == 'i' || bits == 64;
  return Expr::apply(Fn::bit_xor,
                     {x, Expr::integer(x.dtype(), all ? -1 : (std::int64_t{1} << bits) - 1)});
}

Expr is_nan(const Expr& x) { return invert(equal(x, x)); }

Expr sign(const Expr& x) {
  const Expr zero = x.like(0);
  const Expr not_positive = info(x.dtype()).kind == 'u' ? x : select(less(x, zero), x.like(-1), x);
  return select(less(zero, x), x.like(1), not_positive);
}

Expr reciprocal(const Expr& x) { return x.like(1) / x; }

Expr saturate(const Expr& x, DType dtype) {
  const bool is_signed = info(dtype).kind == 'i';
  const int bits = dtype == DType::boolean ? 1 : 8 * info(dtype).size - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  return min(max(x, x.like(is_signed ? -limit : 0)), x.like(limit - 1)).cast(dtype);
}

Expr relu(const Expr& x) { return max(x, x.like(0)); }

Expr leaky_relu(const Expr& x, const Expr& slope) {
  return select(less(x, x.like(0)), x * slope, x);
}

Expr elu(const Expr& x, double alpha) {
  return rounded_once(x, [&](const Expr& v) {
    // exp(v) - 1 as tanh(v / 2) * (exp(v) + 1), which does not cancel near zero.
    const Expr expm1 = Expr::apply(Fn::tanh, {v * 0.5}) * (Expr::apply(Fn::exp, {v}) + 1);
    return select(less(v, v.like(0)), expm1 * alpha, v);
  });
}

Expr hard_sigmoid(const Expr& x, double alpha, double beta) {
  return rounded_once(x, [&](const Expr& v) { return min(relu(v * alpha + beta), v.like(1)); });
}

Expr hard_swish(const Expr& x) {
  return rounded_once(x, [](const Expr& v) { return v * hard_sigmoid(v, 1.0 / 6, 0.5); });
}

Expr softplus(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    const Expr decay = Expr::apply(Fn::exp, {Expr::apply(Fn::abs, {v}) * -1});
    return relu(v) + Expr::apply(Fn::log1p, {decay});
  });
}

Expr silu(const Expr& x) { return Expr::apply(Fn::silu, {x}); }

Expr tanh_gelu(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    const double scale = 2 * std::sqrt(2 / std::numbers::pi);
    return v * Expr::apply(Fn::sigmoid, {v * (v * v * (0.044715 * scale) + scale)});
  });
}

}  // namespace tilecast

// The functions that are composed from primitives.
#include "expr/formulas.h"

#include <cmath>
#include <numbers>

namespace tilecast {
namespace {

Expr call(Fn fn, const Expr& x) { return Expr::apply(fn, {x}); }

/// From here on, the inverse hyperbolic sine and cosine are log(2 x) in any precision.
Expr log_of_twice_if_large(const Expr& x, const Expr& otherwise) {
  constexpr double kLarge = 1e9;
  return select(less(x.like(kLarge), x), call(Fn::log, x) + std::numbers::ln2, otherwise);
}

}  // namespace

Expr rounded_once(const Expr& x, FunctionRef<Expr(const Expr&)> formula) {
  const bool narrow = is_floating(x.dtype()) && size_of(x.dtype()) == 2;
  return formula(narrow ? x.cast(DType::float32) : x).cast(x.dtype());
}

Expr exp_minus_one(const Expr& x) {
  return rounded_once(
      x, [](const Expr& v) { return call(Fn::tanh, v * 0.5) * (call(Fn::exp, v) + 1); });
}

Expr tangent(const Expr& x) {
  return rounded_once(x, [](const Expr& v) { return call(Fn::sin, v) / call(Fn::cos, v); });
}

Expr arc_sin(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    return call(Fn::atan, v / call(Fn::sqrt, (v.like(1) - v) * (v + 1)));
  });
}

Expr arc_cos(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    return call(Fn::atan, call(Fn::sqrt, (v.like(1) - v) / (v + 1))) * 2;
  });
}

Expr hyperbolic_sin(const Expr& x) {
  return rounded_once(x, [](const Expr& v) { return call(Fn::tanh, v) * hyperbolic_cos(v); });
}

Expr hyperbolic_cos(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    const Expr root = call(Fn::exp, call(Fn::abs, v) * 0.5);
    const Expr half = root * 0.5 * root;
    return half + v.like(0.25) / half;
  });
}

Expr arc_sinh(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    const Expr a = call(Fn::abs, v);
    const Expr small = call(Fn::log1p, a + a * a / (call(Fn::sqrt, a * a + 1) + 1));
    return log_of_twice_if_large(a, small) * sign(v);
  });
}

Expr arc_cosh(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    const Expr above = v + -1;
    return log_of_twice_if_large(
        v, call(Fn::log1p, above + call(Fn::sqrt, above) * call(Fn::sqrt, v + 1)));
  });
}

Expr arc_tanh(const Expr& x) {
  return rounded_once(x, [](const Expr& v) {
    return (call(Fn::log1p, v) - call(Fn::log1p, call(Fn::neg, v))) * 0.5;
  });
}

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
  return rounded_once(
      x, [&](const Expr& v) { return select(less(v, v.like(0)), exp_minus_one(v) * alpha, v); });
}

Expr celu(const Expr& x, double alpha) {
  return rounded_once(x, [&](const Expr& v) {
    return select(less(v, v.like(0)), exp_minus_one(v / v.like(alpha)) * alpha, v);
  });
}

Expr threshold(const Expr& x, double alpha) { return select(less(x.like(alpha), x), x, x.like(0)); }

Expr softsign(const Expr& x) {
  return rounded_once(x, [](const Expr& v) { return v / (call(Fn::abs, v) + 1); });
}

Expr mish(const Expr& x) {
  return rounded_once(x, [](const Expr& v) { return v * call(Fn::tanh, softplus(v)); });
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

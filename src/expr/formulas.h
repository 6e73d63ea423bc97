// Arithmetic notation for expressions, and the functions that are composed from primitives.
#pragma once

#include "expr/expr.h"

namespace tilecast {

inline Expr operator+(const Expr& a, const Expr& b) { return Expr::apply(Fn::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return Expr::apply(Fn::sub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return Expr::apply(Fn::mul, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return Expr::apply(Fn::div, {a, b}); }
inline Expr operator+(const Expr& a, double b) { return a + a.like(b); }
inline Expr operator*(const Expr& a, double b) { return a * a.like(b); }
inline Expr min(const Expr& a, const Expr& b) { return Expr::apply(Fn::min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return Expr::apply(Fn::max, {a, b}); }
inline Expr equal(const Expr& a, const Expr& b) { return Expr::apply(Fn::equal, {a, b}); }
inline Expr less(const Expr& a, const Expr& b) { return Expr::apply(Fn::less, {a, b}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return Expr::apply(Fn::select, {condition, a, b});
}

/// Applies `formula` to a 16-bit float in float32, so that its result is rounded only once.
Expr rounded_once(const Expr& x, FunctionRef<Expr(const Expr&)> formula);

// None of these cancels near 0 or 1, or overflows before its result does.
Expr exp_minus_one(const Expr& x);
Expr tangent(const Expr& x);
Expr arc_sin(const Expr& x);
Expr arc_cos(const Expr& x);
Expr hyperbolic_sin(const Expr& x);
Expr hyperbolic_cos(const Expr& x);
Expr arc_sinh(const Expr& x);
Expr arc_cosh(const Expr& x);
Expr arc_tanh(const Expr& x);

/// Flips every bit of an integer, or the truth of a bool.
Expr invert(const Expr& x);
Expr is_nan(const Expr& x);
Expr sign(const Expr& x);
Expr reciprocal(const Expr& x);
/// `x` as the integer or bool `dtype`, of at most 32 bits, with what lies beyond at its bounds.
Expr saturate(const Expr& x, DType dtype);
Expr relu(const Expr& x);
Expr leaky_relu(const Expr& x, const Expr& slope);
Expr elu(const Expr& x, double alpha);
Expr celu(const Expr& x, double alpha);
/// `x` above `alpha`, and otherwise 0.
Expr threshold(const Expr& x, double alpha);
Expr softsign(const Expr& x);
Expr mish(const Expr& x);
Expr hard_sigmoid(const Expr& x, double alpha, double beta);
Expr hard_swish(const Expr& x);
Expr softplus(const Expr& x);
Expr silu(const Expr& x);
/// GELU in its tanh approximation.
Expr tanh_gelu(const Expr& x);

}  // namespace tilecast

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
Expr hard_sigmoid(const Expr& x, double alpha, double beta);
Expr hard_swish(const Expr& x);
Expr softplus(const Expr& x);
Expr silu(const Expr& x);
/// GELU in its tanh approximation.
Expr tanh_gelu(const Expr& x);

}  // namespace tilecast

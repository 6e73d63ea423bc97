// Arithmetic, comparisons and other functions of the elements at one position.
//
// Operands broadcast against each other and meet in their result_type. The result goes into `out`
// if that is defined, which may overlap the operands: `add(a, b, a)` is the in-place form.
#pragma once

#include <tilecast/tensor.h>

#include <optional>

namespace tilecast {

Tensor add(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor sub(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor mul(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
/// Integers give float32.
Tensor div(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor floor_divide(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor trunc_divide(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
/// Has the sign of `b`.
Tensor remainder(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
/// Has the sign of `a`.
Tensor fmod(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor pow(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor minimum(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor maximum(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
/// a + alpha * b, and a - alpha * b.
Tensor add_scaled(TensorOrScalar a, TensorOrScalar b, Scalar alpha, const Tensor& out = {});
Tensor sub_scaled(TensorOrScalar a, TensorOrScalar b, Scalar alpha, const Tensor& out = {});

Tensor eq(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor ne(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor lt(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor le(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor gt(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor ge(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});

Tensor bitwise_and(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor bitwise_or(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor bitwise_xor(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor logical_and(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor logical_or(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor logical_xor(TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
Tensor bitwise_not(const Tensor& x, const Tensor& out = {});
Tensor logical_not(const Tensor& x, const Tensor& out = {});

// These keep the dtype.

Tensor neg(const Tensor& x, const Tensor& out = {});
Tensor abs(const Tensor& x, const Tensor& out = {});
Tensor sign(const Tensor& x, const Tensor& out = {});
Tensor square(const Tensor& x, const Tensor& out = {});
Tensor relu(const Tensor& x, const Tensor& out = {});
Tensor floor(const Tensor& x, const Tensor& out = {});
Tensor ceil(const Tensor& x, const Tensor& out = {});
Tensor trunc(const Tensor& x, const Tensor& out = {});
/// Halves go to even.
Tensor round(const Tensor& x, const Tensor& out = {});

// These give float32 for integers.

Tensor reciprocal(const Tensor& x, const Tensor& out = {});
Tensor sqrt(const Tensor& x, const Tensor& out = {});
Tensor rsqrt(const Tensor& x, const Tensor& out = {});
Tensor exp(const Tensor& x, const Tensor& out = {});
Tensor log(const Tensor& x, const Tensor& out = {});
Tensor log1p(const Tensor& x, const Tensor& out = {});
Tensor sin(const Tensor& x, const Tensor& out = {});
Tensor cos(const Tensor& x, const Tensor& out = {});
Tensor tanh(const Tensor& x, const Tensor& out = {});
Tensor erf(const Tensor& x, const Tensor& out = {});
Tensor sigmoid(const Tensor& x, const Tensor& out = {});

Tensor isnan(const Tensor& x, const Tensor& out = {});
Tensor isinf(const Tensor& x, const Tensor& out = {});
Tensor isfinite(const Tensor& x, const Tensor& out = {});

/// At least one bound must be given.
Tensor clamp(const Tensor& x, std::optional<TensorOrScalar> min, std::optional<TensorOrScalar> max,
             const Tensor& out = {});
Tensor where(const Tensor& condition, TensorOrScalar a, TensorOrScalar b, const Tensor& out = {});
/// `value`, in the dtype of `x`, wherever `mask` is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value, const Tensor& out = {});

inline Tensor operator+(TensorOrScalar a, TensorOrScalar b) { return add(a, b); }
inline Tensor operator-(TensorOrScalar a, TensorOrScalar b) { return sub(a, b); }
inline Tensor operator*(TensorOrScalar a, TensorOrScalar b) { return mul(a, b); }
inline Tensor operator/(TensorOrScalar a, TensorOrScalar b) { return div(a, b); }
inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+=(const Tensor& a, TensorOrScalar b) { return add(a, b, a); }
inline Tensor operator-=(const Tensor& a, TensorOrScalar b) { return sub(a, b, a); }
inline Tensor operator*=(const Tensor& a, TensorOrScalar b) { return mul(a, b, a); }
inline Tensor operator/=(const Tensor& a, TensorOrScalar b) { return div(a, b, a); }

}  // namespace tilecast

// ONNX's linear quantisation as expressions, and the recognition of it in fused ones.
#pragma once

#include "expr/expr.h"

namespace tilecast {

/// `x` over `scale` to the nearest whole number, plus `zero`, saturated to the dtype of `zero`.
Expr quantize_linear(const Expr& x, const Expr& scale, const Expr& zero);
/// `q` less `zero`, times `scale`, in the dtype of `scale`.
Expr dequantize_linear(const Expr& q, const Expr& scale, const Expr& zero);

/// One of the two between float32 and uint8, with a constant zero point and an ordinary scale.
struct ByteScaling {
  int operand;  ///< The instruction that it is applied to.
  float scale;
  float zero;
};

/// Whether a scale is positive, and so far from float32's limits that it can be inverted, and a
/// byte comes back from being scaled by it.
constexpr bool is_ordinary_scale(double scale) { return 0x1p-60 < scale && scale < 0x1p60; }

/// What instruction `at` completes, if it is the last of such a formula.
std::optional<ByteScaling> as_quantizing(std::span<const Instruction> code, int at);
std::optional<ByteScaling> as_dequantizing(std::span<const Instruction> code, int at);

}  // namespace tilecast

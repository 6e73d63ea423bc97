// ONNX's linear quantisation as expressions, and the recognition of it in fused ones.
#include "expr/quantization.h"

#include <cmath>

#include "expr/formulas.h"

namespace tilecast {
namespace {

/// Walks from a result back along first operands. Once a step fails, all later ones do.
class Unwinder {
 public:
  Unwinder(std::span<const Instruction> code, int at) : code_(code), at_(at) {}

  /// Passes `fn` with a result of `dtype`, and returns its second operand, a constant, if any.
  double pass(Fn fn, DType dtype = DType::float32) {
    if (at_ < 0) return 0;
    const Instruction& step = code_[at_];
    const bool binary = info(fn).arity == 2;
    if (step.fn != fn || step.dtype != dtype) return fail();
    at_ = step.args[0];
    if (!binary) return 0;
    // A zero point comes as an integer that is converted.
    const Instruction* other = &code_[step.args[1]];
    if (other->fn == Fn::cast && code_[other->args[0]].dtype == DType::uint8) {
      other = &code_[other->args[0]];
    }
    return other->fn == Fn::constant ? other->number() : fail();
  }

  std::optional<ByteScaling> result(DType operand, double scale, double zero) const {
    if (at_ < 0 || code_[at_].dtype != operand || !is_ordinary_scale(scale) ||
        zero != std::round(zero) || zero < 0 || zero > 255) {
      return std::nullopt;
    }
    return ByteScaling{at_, static_cast<float>(scale), static_cast<float>(zero)};
  }

 private:
  double fail() { return at_ = -1; }

  std::span<const Instruction> code_;
  int at_;
};

}  // namespace

Expr quantize_linear(const Expr& x, const Expr& scale, const Expr& zero) {
  const Expr steps = Expr::apply(Fn::round, {(x / scale).cast(DType::float32)});
  return saturate(steps + zero.cast(DType::float32), zero.dtype());
}

Expr dequantize_linear(const Expr& q, const Expr& scale, const Expr& zero) {
  const auto wide = [](const Expr& x) { return x.cast(DType::float32); };
  return ((wide(q) - wide(zero)) * wide(scale)).cast(scale.dtype());
}

std::optional<ByteScaling> as_quantizing(std::span<const Instruction> code, int at) {
  Unwinder back(code, at);
  back.pass(Fn::cast, DType::uint8);
  if (back.pass(Fn::min) != 255 || back.pass(Fn::max) != 0) return std::nullopt;
  const double zero = back.pass(Fn::add);
  back.pass(Fn::round);
  const double scale = back.pass(Fn::div);
  return back.result(DType::float32, scale, zero);
}

std::optional<ByteScaling> as_dequantizing(std::span<const Instruction> code, int at) {
  Unwinder back(code, at);
  const double scale = back.pass(Fn::mul);
  const double zero = back.pass(Fn::sub);
  back.pass(Fn::cast);
  return back.result(DType::uint8, scale, zero);
}

}  // namespace tilecast

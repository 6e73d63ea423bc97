// Any function of the elements at one position: arithmetic, casts, activations and fused groups.
#pragma once

#include "ops/op.h"

namespace tilecast {

class Schedule;

/// The inputs broadcast against each other.
struct Elementwise {
  static constexpr std::string_view kName = "Elementwise";
  Expr expr = Expr::input(0, DType::float32);

  /// The function, if `expr` only applies one to the inputs in order.
  std::optional<Fn> primitive() const;

  void attributes(Attributes& visit) { visit("expr", expr); }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static int whole_axes(const Inference& /*in*/, int /*input*/) { return 0; }
  /// Computes into `out`, which has the result's dtype and shape, and any strides.
  void launch(Schedule& schedule, const Operand& out, std::span<const Operand> inputs) const;
  static Dims wish(int /*input*/, int rank, const Dims& order) {
    return order.size() == rank ? order : Dims{};
  }
};

/// Throws unless `expr` turns a float32 product, its input 0, into a float32, and its other inputs
/// are those of the operator from `first_extra` on. A `sum` of int32 may become any dtype.
void check_product_expr(const Expr& expr, const Inference& in, int first_extra,
                        DType sum = DType::float32);

/// Runs an operator without its epilogue, and then the epilogue: the way out where the epilogue's
/// operands turn out to broadcast the product itself.
Operand prepare_unfused(const Op& op, Call& call);

}  // namespace tilecast

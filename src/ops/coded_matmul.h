// The product of floats with weights in blocks of 4-bit or 8-bit codes.
#pragma once

#include "kernels/narrow_weights.h"
#include "ops/op.h"

namespace tilecast {

/// Inputs: A, the panels from `pack_codes`, and those of the epilogue.
struct CodedMatMul {
  static constexpr std::string_view kName = "CodedMatMul";
  static constexpr bool kFloat32 = true;
  WeightFormat format;
  int64_t depth = 0;
  int64_t columns = 0;
  Expr epilogue = Expr::input(0, DType::float32);

  void attributes(Attributes& visit) {
    visit("kind", format.kind, WeightFormat::Kind::nf4);
    visit("block", format.block);
    visit("has_zero_points", format.has_zero_points);
    visit("depth", depth);
    visit("columns", columns);
    visit("epilogue", epilogue);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static int whole_axes(const Inference& /*in*/, int input) { return input == 1 ? kMaxRank : 1; }

  /// The weights as panels. `codes` is uint8 [columns, bytes], from the low bits up. `scales` is
  /// float32 and `zero_points`, if the format has them, uint8; both are [columns, blocks].
  Tensor pack_codes(const Tensor& codes, const Tensor& scales, const Tensor& zero_points) const;
};

}  // namespace tilecast

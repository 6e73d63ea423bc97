// Convolution.
#pragma once

#include "ops/window.h"

namespace tilecast {

/// Filters [outputs, inputs of a group, kernel...] as one matrix in panels for each group.
struct PackFilters {
  static constexpr std::string_view kName = "PackFilters";
  int64_t groups = 1;

  void attributes(Attributes& visit) { visit("groups", groups); }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: the image, the filters, and those of the epilogue. The result is channels-last.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  static constexpr bool kFloat32 = true;
  Window window;
  int64_t groups = 1;
  Dims packed_shape;  ///< Unless empty, the filters had this shape and have been packed.
  Expr epilogue = Expr::input(0, DType::float32);
  int64_t int16_depth = 0;  ///< As for MatMul, along the channels.

  void attributes(Attributes& visit) {
    window.attributes(visit);
    visit("groups", groups);
    visit("packed_shape", packed_shape);
    visit("epilogue", epilogue);
    visit("int16_depth", int16_depth);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int input, int rank, const Dims& /*order*/) {
    return input == 1 ? Dims{} : channels_last(rank);
  }
  std::optional<Packing> pack(const Inference& in) const;
};

}  // namespace tilecast

// Transposed convolution.
#pragma once

#include "ops/window.h"

namespace tilecast {

/// Filters [inputs, outputs of a group, kernel...] in the form that ConvTranspose reads.
struct PackTransposedFilters {
  static constexpr std::string_view kName = "PackTransposedFilters";
  int64_t groups = 1;

  void attributes(Attributes& visit) { visit("groups", groups); }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: the image and the filters. The window's pads are taken off the result, which is
/// channels-last.
struct ConvTranspose {
  static constexpr std::string_view kName = "ConvTranspose";
  static constexpr bool kFloat32 = true;
  Window window;
  int64_t groups = 1;
  Dims output_padding;  ///< Added after each axis.
  Dims output_shape;    ///< Unless empty, the result's spatial sizes, which then set the pads.
  Dims packed_shape;    ///< Unless empty, the filters had this shape and have been packed.

  void attributes(Attributes& visit) {
    window.attributes(visit);
    visit("groups", groups);
    visit("output_padding", output_padding);
    visit("output_shape", output_shape);
    visit("packed_shape", packed_shape);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int input, int rank, const Dims& /*order*/) {
    return input == 1 ? Dims{} : channels_last(rank);
  }
  std::optional<Packing> pack(const Inference& in) const;
};

}  // namespace tilecast

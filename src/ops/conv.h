// Convolution.
#pragma once

#include "ops/window.h"

namespace tilecast {

class Schedule;
struct Product;

/// Filters [outputs, inputs of a group, kernel...] as one matrix in panels for each group.
struct PackFilters {
  static constexpr std::string_view kName = "PackFilters";
  int64_t groups = 1;

  void attributes(Attributes& visit) { visit("groups", groups); }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: the image, the filters, and those of the epilogue. The result is channels-last.
/// Constant filters may be of 16-bit floats beside an image of float32.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  static constexpr bool kFloat32 = true;
  Window window;
  int64_t groups = 1;
  Dims packed_shape;  ///< Unless empty, the filters had this shape and have been packed.
  Expr epilogue = Expr::input(0, DType::float32);
  int64_t int16_depth = 0;      ///< As for MatMul, along the channels.
  bool int16_winograd = false;  ///< Whether Winograd may quantise its operands.

  void attributes(Attributes& visit) {
    window.attributes(visit);
    visit("groups", groups);
    visit("packed_shape", packed_shape);
    visit("epilogue", epilogue);
    visit("int16_depth", int16_depth);
    visit("int16_winograd", int16_winograd);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int input, int rank, const Dims& /*order*/) {
    return input == 1 ? Dims{} : channels_last(rank);
  }
  std::optional<Packing> pack(const Inference& in) const;
};

// What convolutions of any dtype are made of.

/// Throws unless `filters` is the shape of a convolution's weights.
void check_filters(const Shape& filters, int64_t groups);

/// Throws unless input 1 is what PackFilters makes of filters of this shape.
void check_packed_filters(const Inference& in, const Shape& filters, int64_t groups);
inline bool is_depthwise(const Shape& filters, int64_t groups) {
  return groups > 1 && filters[0] == groups && filters[1] == 1;
}
/// Whether the rows of packed filters go by channel and then by tap, and not the other way round.
bool packs_by_channel(const Shape& filters, int64_t groups);
/// The shape of the convolution of input 0, before any epilogue.
Shape conv_shape(const Inference& in, const Window& window, const Shape& filters, int64_t groups);

/// Input 1 of `op` in panels. Those of 16-bit floats stay so unless `as_float32`.
Operand filter_panels(const Conv& op, Call& call, bool as_float32);

/// Sets the product's A to the windows of `image`, whose channels are contiguous. Pixels beyond it
/// read as `outside`.
void arrange_pixels(const Layout& image, const WindowGeometry& window, int64_t groups,
                    float outside, Product& product);
/// Allocates the result. Gives C, `image`, `panels` and the epilogue's extras as `operands`, and
/// sets their layouts in `product`, but for A's.
Operand arrange_result(Call& call, const Operand& image, const Operand& panels, int64_t groups,
                       Product& product, std::vector<Operand>& operands);

}  // namespace tilecast

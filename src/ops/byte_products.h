// Matrix products and convolutions of unsigned bytes with signed ones, summed exactly in int32.
// Zero points and scales are the epilogue's business, which may give any dtype.
#pragma once

#include "ops/window.h"

namespace tilecast {

/// int8 [batch..., depth, columns] as panels of words, each with four bytes along the depth.
struct PackBytes {
  static constexpr std::string_view kName = "PackBytes";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// Inputs: A of uint8 and B of int8, with two axes or more, and those of the epilogue.
struct ByteMatMul {
  static constexpr std::string_view kName = "ByteMatMul";
  Expr epilogue = Expr::input(0, DType::int32);
  Dims packed_shape;  ///< Unless empty, B was a matrix of this shape and has been packed.

  void attributes(Attributes& visit) {
    visit("epilogue", epilogue);
    visit("packed_shape", packed_shape);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static int whole_axes(const Inference& /*in*/, int input) { return input == 1 ? 2 : 1; }
  std::optional<Packing> pack(const Inference& in) const;
};

/// The filters of a ByteConv as panels of words, one matrix for each group.
struct PackByteFilters {
  static constexpr std::string_view kName = "PackByteFilters";
  int64_t groups = 1;

  void attributes(Attributes& visit) { visit("groups", groups); }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: an image of uint8, filters of int8, and those of the epilogue. Depthwise filters may be
/// of int16. The result is channels-last.
struct ByteConv {
  static constexpr std::string_view kName = "ByteConv";
  Window window;
  int64_t groups = 1;
  std::uint8_t outside = 0;  ///< What the padding holds.
  Expr epilogue = Expr::input(0, DType::int32);
  Dims packed_shape;  ///< Unless empty, the filters had this shape and have been packed.

  void attributes(Attributes& visit) {
    window.attributes(visit);
    visit("groups", groups);
    visit("outside", outside);
    visit("epilogue", epilogue);
    visit("packed_shape", packed_shape);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int input, int rank, const Dims& /*order*/) {
    return input == 1 ? Dims{} : channels_last(rank);
  }
  std::optional<Packing> pack(const Inference& in) const;
};

/// The maximum over each window of a uint8 image, if its channels lie as whole words.
std::optional<Operand> pool_bytes(Call& call, const WindowGeometry& window);

}  // namespace tilecast

// Weights that are stored in fewer than 32 bits, and widened to float32 inside the product.
//
// They lie in panels of kPanel columns like any others. A row of a 16-bit panel is its 16 values.
// A panel of codes is a run of blocks, each for `block` rows: 16 float32 scales; 16 bytes of zero
// points if there are any; and then rows of 16 words, each with the next 4 or 8 codes of its
// column from the low bits up. A weight is (code - zero point) * scale, where the zero point is the
// middle of the codes' range unless it is stored.
#pragma once

#include <tilecast/dtype.h>

#include "kernels/microkernel.h"

namespace tilecast {

struct WeightFormat {
  /// The numbers are stored in files. The last two are tables of 16 values, without zero points.
  enum class Kind : std::uint8_t { float32, float16, bfloat16, uint8, uint4, fp4, nf4 };

  /// Rows in a block are a multiple of the first, and at most the second.
  static constexpr int64_t kBlockUnit = 8;
  static constexpr int64_t kLargestBlock = 256;

  Kind kind = Kind::float32;
  int64_t block = 1;
  bool has_zero_points = false;

  static constexpr WeightFormat of(DType dtype) {
    if (dtype == DType::float16) return {Kind::float16};
    return {dtype == DType::bfloat16 ? Kind::bfloat16 : Kind::float32};
  }

  constexpr bool is_coded() const { return kind >= Kind::uint8; }
  constexpr int64_t bits() const {
    if (is_coded()) return kind == Kind::uint8 ? 8 : 4;
    return kind == Kind::float32 ? 32 : 16;
  }
  /// The 32-bit words of a block that come before its codes.
  constexpr int64_t header_words() const { return kPanel + (has_zero_points ? kPanel / 4 : 0); }
  /// The 32-bit words that the first `rows` of a panel take.
  constexpr int64_t words(int64_t rows) const {
    const int64_t row_words = kPanel * bits() / 32;
    return is_coded() ? ceil_div(rows, block) * (header_words() + block * row_words)
                      : rows * row_words;
  }
};

/// The two ways to multiply by such weights.
struct NarrowKernels {
  /// Decodes B for each tile. With 16-bit weights it adds in the order of the float32 microkernel;
  /// with codes it takes one tap, whose stride is 1.
  Microkernel microkernel;
  /// Writes `rows` of each panel of a tile's B as float32.
  void (*widen)(float* panels, const Tile& tile, int64_t rows);
  int64_t rows_worth_widening;  ///< Of A.
};

NarrowKernels half_kernels(WeightFormat::Kind kind);
NarrowKernels code_kernels();

}  // namespace tilecast

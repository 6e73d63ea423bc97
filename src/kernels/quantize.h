// Block-scaled int16, the form of both operands of a fast product.
//
// A row of float32 becomes a row of 32-bit words. Each block of up to kQuantBlock values is one
// word for its scale, and then the values in pairs, padded with zeros to a multiple of 16. Values
// that must stay exact follow the last block, as float32. Rows of weights are packed into panels
// word by word, so word i of a row of A always meets row i of B.
#pragma once

#include <tilecast/layout.h>

#include <span>

#include "kernels/kernel.h"

namespace tilecast {

inline constexpr int64_t kQuantBlock = 256;
inline constexpr int64_t kQuantBlockWords = 1 + kQuantBlock / 2;
inline constexpr int kLargestStep = 32767;

/// The words that the blocks of `values` take.
constexpr int64_t quantized_words(int64_t values) {
  return ceil_div(values, kQuantBlock) + round_up(values, 16) / 2;
}

/// Evenly spaced rows of `size` values, each of which is multiplied by its factor first.
struct QuantizedRows {
  float* out;
  int64_t out_stride;
  const float* in;
  int64_t in_stride, count, size;
  const float* factors;
  float largest = kLargestStep;
  std::span<const int64_t> exact;  ///< The positions of the values that follow the blocks.
};
void quantize_rows(const QuantizedRows& rows);

/// Its operands are a factor for each of `size` values, and the int64 positions of `exact` values
/// to keep. No step exceeds `largest`.
struct Quantizer {
  int64_t size, exact, largest;

  QuantizedRows rows(float* out, int64_t out_stride, const float* in, int64_t in_stride,
                     int64_t count, std::byte* const* operands) const {
    return {out,
            out_stride,
            in,
            in_stride,
            count,
            size,
            reinterpret_cast<const float*>(operands[0]),
            static_cast<float>(largest),
            {reinterpret_cast<const int64_t*>(operands[1]), static_cast<std::size_t>(exact)}};
  }
};

/// Quantises the last axis of `in`, which is contiguous like that of `out`. The quantiser's
/// operands follow those two.
Kernel quantize_kernel(const Layout& out, const Layout& in, const Quantizer& quantizer);

}  // namespace tilecast

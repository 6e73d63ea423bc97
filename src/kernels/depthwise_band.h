// Some rows of a depthwise convolution. Each pixel is loaded once for all the taps of a row that
// meet it, where the matrix engine would load it for each.
#pragma once

#include "kernels/microkernel.h"

namespace tilecast {

struct DepthwiseBand {
  const float* image;  ///< Its first pixel, from the band's first channel on.
  int64_t height, width, row_stride, pixel_stride;

  int64_t top, left;  ///< Of the first window, which may lie in the padding.
  int64_t row_step;   ///< Between the windows of successive lines.
  int64_t lines;      ///< Of the result.
  int64_t line_pixels;

  const float* bias;  ///< Unless null, the sums start from it.
  /// The filters as B, and the result as C, with a row for each pixel. No addend may be C itself.
  Tile tile;
};

using DepthwiseFunction = void (*)(const DepthwiseBand&);

/// For square windows that lie `step` pixels apart; null if there is none.
DepthwiseFunction depthwise_function(int64_t side, int64_t step);

}  // namespace tilecast

// Some rows of a convolution with few channels to a result. Each pixel is loaded once for all the
// taps of a row that meet it, where the matrix engine would load it for each.
#pragma once

#include "kernels/microkernel.h"

namespace tilecast {

/// The channels of one group.
struct Group {
  int64_t inputs, outputs;

  bool is_depthwise() const { return inputs == 1 && outputs == 1; }
};

struct SlidingBand {
  const float* image;  ///< Its first pixel.
  int64_t height, width, channel_stride, row_stride, pixel_stride;
  Group group;

  int64_t top, left;  ///< Of the first window, which may lie in the padding.
  int64_t window_rows;
  int64_t row_step;  ///< Between the windows of successive lines.
  int64_t lines;     ///< Of the result.
  int64_t line_pixels;
  int64_t first_channel;  ///< Of the result. It starts a panel.

  const float* bias;  ///< Unless null, the sums start from it.
  /// The filters as B, and the result as C, with a row for each pixel. No addend may be C itself.
  Tile tile;
};

using SlidingFunction = void (*)(const SlidingBand&);

/// For windows that are `side` pixels wide and `step` apart; null if there is none.
SlidingFunction sliding_function(int64_t side, int64_t step, Group group);

}  // namespace tilecast

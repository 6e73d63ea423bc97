// The three transforms of Winograd's F(2, 3) and F(4, 3), vectorised over channels.
#pragma once

#include <array>
#include <span>

#include "kernels/microkernel.h"

namespace tilecast {

/// A tile of m by m outputs has (m + 2)^2 positions, in the image and once transformed. Values of
/// neighbouring positions lie `stride` floats apart.
struct WinogradTransforms {
  /// The pixels that a tile reads, row by row.
  struct Pixels {
    std::array<const float*, 36> all;
    /// Every output of the tile has one of these in its receptive field.
    std::array<const float*, 4> anchors;
  };

  /// From one panel of filters, [9, channels, kPanel], to [channels, kPanel] at each position.
  void (*filters)(float* out, int64_t stride, const float* panel, int64_t channels);

  /// Returns false if the tile holds a value that is not finite, or so much larger than an anchor
  /// that its rounding errors would show there: by more than `widest_ratio` in energy. `importance`
  /// weighs the channels.
  bool (*input)(float* out, int64_t stride, const Pixels& pixels, const float* importance,
                int64_t channels, float widest_ratio);

  /// Each of `lines` is a row of outputs: its pixels as rows, their place and their epilogue.
  void (*output)(const float* sums, int64_t stride, std::span<const Tile> lines);
};

/// `m` is 2 or 4.
WinogradTransforms winograd_transforms(int64_t m);

}  // namespace tilecast

// The rows of an image as a matrix, found through pointers instead of being copied out.
#pragma once

#include <tilecast/layout.h>

#include <array>
#include <vector>

#include "kernels/microkernel.h"

namespace tilecast {

/// A sliding window over one to three axes, with its padding resolved.
struct WindowGeometry {
  Dims kernel, strides, dilations, pads_before, pads_after, output;
};

/// Row i is the window of output pixel i, counted over images too. It is made of taps: pieces
/// that each start at a pointer.
class WindowRows {
 public:
  /// The most taps that one microkernel call takes.
  static constexpr int64_t kMaxTaps = 64;
  using Table = std::array<const float*, kMaxTaps * kTileRows>;

  /// A tap is all channels of one pixel. `image` is [images, channels, spatial...], with
  /// contiguous channels. Pixels outside it read as `outside`.
  static WindowRows by_pixel(const Layout& image, const WindowGeometry& window, float outside);
  /// A tap is one row of the window in one channel, which suits images of few channels in any
  /// layout. The window must stay inside the image.
  static WindowRows by_line(const Layout& image, const WindowGeometry& window);

  int64_t taps() const { return count(offsets_); }
  int64_t depth() const { return depth_; }
  int64_t depth_stride() const { return depth_stride_; }

  /// Points `tile` at its rows from `first_row` on, for `taps`. `table` must outlive its use.
  void point(Tile& tile, Table& table, const float* image, int64_t first_row, Range taps) const;

 private:
  using Triple = std::array<int64_t, 3>;

  WindowRows(const Layout& image, const WindowGeometry& window);
  int64_t offset_of(const Triple& position) const;

  Triple input_, input_strides_, output_, kernel_, strides_, dilations_, pads_;
  int64_t image_stride_;
  int64_t depth_ = 0;
  int64_t depth_stride_ = 1;
  std::vector<int64_t> offsets_;   // Of each tap from the window's corner.
  std::vector<Triple> positions_;  // The same in pixels, where windows may leave the image.
  std::vector<float> outside_;
};

}  // namespace tilecast

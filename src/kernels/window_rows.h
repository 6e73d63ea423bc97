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
  /// The most floats of one row that it takes.
  static constexpr int64_t kMaxDepth = 768;

  /// What a tile points to.
  struct Table {
    std::array<const float*, kMaxTaps * kTileRows> taps;
    std::array<float, kMaxDepth * kTileRows> lines;  ///< Those that cross the image's edge.
    Range run;  ///< The rows after the last tile that lie inside, on its line of the image.
    const float* run_start = nullptr;  ///< Of the row before them.
    int64_t skipped = 0;  ///< So many first taps are left out of the tile, and B must follow.
  };

  /// A tap is all channels of one pixel. `image` is [images, channels, spatial...], with
  /// contiguous channels. Pixels outside it read as `outside`.
  static WindowRows by_pixel(const Layout& image, const WindowGeometry& window, float outside);
  /// A tap is one row of the window in one channel, which suits images of few channels in any
  /// layout. Pixels outside it read as 0.
  static WindowRows by_line(const Layout& image, const WindowGeometry& window);

  /// Leaves out a tile's first and last taps where all its rows read padding. For by_pixel alone.
  void skip_padding() { skips_padding_ = true; }
  /// The share of all rows' taps that is sure to be multiplied.
  double share_taken() const;

  int64_t taps() const { return count(offsets_); }
  int64_t depth() const { return depth_; }

  /// Points `tile` at its rows from `first_row` on, for part of the taps and of their depth, and
  /// repeats it up to `most` times. One table serves one image and part.
  void point(Tile& tile, Table& table, const float* image, int64_t first_row, Range taps,
             Range depth, int64_t most = 1) const {
    tile.repeats = 1;
    if (first_row != table.run.begin || tile.rows > table.run.size()) {
      point_anew(tile, table, image, first_row, taps, depth);
      return;
    }
    const int64_t step = strides_[2] * input_strides_[2];
    for (int64_t r = 0; r < tile.rows; ++r) table.taps[r] = table.run_start + (r + 1) * step;
    tile.a_tap_step = 0;
    tile.a_stride = depth_stride_;
    tile.a_advance = tile.rows * step;
    while (tile.repeats < most && (tile.repeats + 1) * tile.rows <= table.run.size())
      ++tile.repeats;
    table.run_start += tile.repeats * tile.a_advance;
    table.run.begin += tile.repeats * tile.rows;
  }

 private:
  using Triple = std::array<int64_t, 3>;

  WindowRows(const Layout& image, const WindowGeometry& window);
  int64_t offset_of(const Triple& position) const;
  struct Corner {
    Triple position;
    int64_t offset;
    bool inside;  ///< Whether all of the window is.
  };
  void point_anew(Tile& tile, Table& table, const float* image, int64_t first_row, Range taps,
                  Range depth) const;
  bool find_corners(std::array<Corner, kTileRows>& corners, int64_t first_row, int64_t rows) const;
  void patch_edge(const float** entries, const Corner& corner, Range taps) const;
  void trim(Tile& tile, Table& table) const;
  void copy_lines(const float** entries, float* spare, const float* image, const Corner& corner,
                  Range taps, Range depth) const;

  Triple input_, input_strides_, output_, kernel_, strides_, dilations_, pads_;
  Triple places_;  // How many corners there are whose windows lie inside.
  int64_t image_stride_;
  int64_t depth_ = 0;
  int64_t depth_stride_ = 1;
  bool by_line_ = false;
  bool skips_padding_ = false;
  std::vector<int64_t> offsets_;   // Of each tap from the window's corner.
  std::vector<Triple> positions_;  // The same in pixels.
  std::vector<float> outside_;
};

}  // namespace tilecast

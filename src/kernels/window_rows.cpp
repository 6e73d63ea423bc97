// The rows of an image as a matrix, found through pointers instead of being copied out.
#include "kernels/window_rows.h"

#include <algorithm>
#include <bit>

namespace tilecast {
namespace {

/// The entries of `dims` from `first` on, with `missing` in front to make three.
std::array<int64_t, 3> as_triple(const Dims& dims, int64_t missing, int first = 0) {
  std::array<int64_t, 3> triple{missing, missing, missing};
  std::copy_backward(dims.begin() + first, dims.end(), triple.end());
  return triple;
}

bool within(int64_t position, int64_t size) {
  return static_cast<std::uint64_t>(position) < static_cast<std::uint64_t>(size);
}

/// What gives `target` once the microkernel has added a tap's offset.
const float* before(const float* target, int64_t offset) {
  const std::uintptr_t address = std::bit_cast<std::uintptr_t>(target) - offset * sizeof(float);
  return std::bit_cast<const float*>(address);
}

}  // namespace

WindowRows::WindowRows(const Layout& image, const WindowGeometry& window)
    : input_(as_triple(image.shape, 1, 2)),
      input_strides_(as_triple(image.strides, 0, 2)),
      output_(as_triple(window.output, 1)),
      kernel_(as_triple(window.kernel, 1)),
      strides_(as_triple(window.strides, 1)),
      dilations_(as_triple(window.dilations, 1)),
      pads_(as_triple(window.pads_before, 0)),
      image_stride_(image.strides[0]) {
  for (int axis = 0; axis < 3; ++axis) {
    places_[axis] = std::max<int64_t>(input_[axis] - (kernel_[axis] - 1) * dilations_[axis], 0);
  }
}

WindowRows WindowRows::by_pixel(const Layout& image, const WindowGeometry& window, float outside) {
  WindowRows rows(image, window);
  rows.depth_ = image.shape[1];
  rows.outside_.assign(rows.depth_, outside);
  const auto [dz, dy, dx] = rows.dilations_;
  for (int64_t z = 0; z < rows.kernel_[0]; ++z) {
    for (int64_t y = 0; y < rows.kernel_[1]; ++y) {
      for (int64_t x = 0; x < rows.kernel_[2]; ++x) {
        rows.positions_.push_back({z * dz, y * dy, x * dx});
        rows.offsets_.push_back(rows.offset_of(rows.positions_.back()));
      }
    }
  }
  return rows;
}

WindowRows WindowRows::by_line(const Layout& image, const WindowGeometry& window) {
  WindowRows rows(image, window);
  const auto [dz, dy, dx] = rows.dilations_;
  rows.by_line_ = true;
  rows.depth_ = rows.kernel_[2];
  rows.outside_.assign(rows.depth_, 0);
  rows.depth_stride_ = dx * rows.input_strides_[2];
  for (int64_t channel = 0; channel < image.shape[1]; ++channel) {
    for (int64_t z = 0; z < rows.kernel_[0]; ++z) {
      for (int64_t y = 0; y < rows.kernel_[1]; ++y) {
        rows.positions_.push_back({z * dz, y * dy, 0});
        rows.offsets_.push_back(channel * image.strides[1] + rows.offset_of({z * dz, y * dy, 0}));
      }
    }
  }
  return rows;
}

double WindowRows::share_taken() const {
  double share = 1;
  for (int axis = 0; axis < 3 && skips_padding_; ++axis) {
    const auto results_before = [&](int64_t position) {
      return std::min(ceil_div(std::max<int64_t>(position, 0), strides_[axis]), output_[axis]);
    };
    int64_t inside = 0;
    for (int64_t tap = 0; tap < kernel_[axis]; ++tap) {
      const int64_t first = pads_[axis] - tap * dilations_[axis];
      inside += results_before(first + input_[axis]) - results_before(first);
    }
    share *= static_cast<double>(inside) / static_cast<double>(kernel_[axis] * output_[axis]);
  }
  return share;
}

int64_t WindowRows::offset_of(const Triple& position) const {
  return position[0] * input_strides_[0] + position[1] * input_strides_[1] +
         position[2] * input_strides_[2];
}

/// Returns whether all the windows are inside the image.
bool WindowRows::find_corners(std::array<Corner, kTileRows>& corners, int64_t first_row,
                              int64_t rows) const {
  Triple pixel;
  int64_t index = first_row;
  for (int axis = 2; axis >= 0; --axis) {
    pixel[axis] = output_[axis] == 1 ? 0 : index % output_[axis];
    index = output_[axis] == 1 ? index : index / output_[axis];
  }
  bool all_inside = true;
  for (int64_t r = 0; r < rows; ++r) {
    Corner& corner = corners[r];
    if (r > 0 && pixel[2] > 0) {
      corner = corners[r - 1];
      corner.position[2] += strides_[2];
      corner.offset += strides_[2] * input_strides_[2];
    } else {
      for (int axis = 0; axis < 3; ++axis) {
        corner.position[axis] = pixel[axis] * strides_[axis] - pads_[axis];
      }
      corner.offset = index * image_stride_ + offset_of(corner.position);
    }
    corner.inside = within(corner.position[0], places_[0]) &&
                    within(corner.position[1], places_[1]) &&
                    within(corner.position[2], places_[2]);
    all_inside &= corner.inside;
    int axis = 2;
    for (; axis >= 0 && ++pixel[axis] == output_[axis]; --axis) pixel[axis] = 0;
    if (axis < 0) ++index;
  }
  return all_inside;
}

/// Points the taps of one row that lie outside the image at the padding.
void WindowRows::patch_edge(const float** entries, const Corner& corner, Range taps) const {
  const auto [z, y, x] = corner.position;
  for (int64_t tap = taps.begin; tap < taps.end; ++tap, entries += kTileRows) {
    const auto [dz, dy, dx] = positions_[tap];
    const bool across = by_line_ || within(x + dx, input_[2]);
    if (!across || !within(y + dy, input_[1]) || !within(z + dz, input_[0])) {
      *entries = before(outside_.data(), offsets_[tap]);
    }
  }
}

/// Copies the taps of one row of the by-line form to `spare`, padded and with a stride of 1.
void WindowRows::copy_lines(const float** entries, float* spare, const float* image,
                            const Corner& corner, Range taps, Range depth) const {
  const auto [z, y, x] = corner.position;
  Range real = depth;
  while (real.size() > 0 && !within(x + real.begin * dilations_[2], input_[2])) ++real.begin;
  while (real.size() > 0 && !within(x + (real.end - 1) * dilations_[2], input_[2])) --real.end;
  std::fill_n(spare, taps.size() * depth.size(), 0.0F);
  for (int64_t tap = taps.begin; tap < taps.end; ++tap, entries += kTileRows) {
    *entries = before(spare, offsets_[tap]);
    if (within(z + positions_[tap][0], input_[0]) && within(y + positions_[tap][1], input_[1])) {
      int64_t at = corner.offset + offsets_[tap] + real.begin * depth_stride_;
      for (int64_t k = real.begin; k < real.end; ++k, at += depth_stride_) {
        spare[k - depth.begin] = image[at];
      }
    }
    spare += depth.size();
  }
}

void WindowRows::trim(Tile& tile, Table& table) const {
  const auto is_padding = [&](int64_t tap) {
    return std::count(tile.a + tap * kTileRows, tile.a + tap * kTileRows + tile.rows,
                      before(outside_.data(), tile.tap_offsets[tap])) == tile.rows;
  };
  while (tile.taps > 0 && is_padding(tile.taps - 1)) --tile.taps;
  for (; tile.taps > 0 && is_padding(0); --tile.taps, ++table.skipped) {
    tile.a += kTileRows;
    ++tile.tap_offsets;
  }
}

void WindowRows::point_anew(Tile& tile, Table& table, const float* image, int64_t first_row,
                            Range taps, Range depth) const {
  std::array<Corner, kTileRows> corners;
  const bool all_inside = find_corners(corners, first_row, tile.rows);
  std::array<const float*, kTileRows> starts{};
  for (int64_t r = 0; r < tile.rows; ++r) {
    starts[r] = before(image, -corners[r].offset - depth.begin * depth_stride_);
  }
  tile.a = table.taps.data();
  tile.taps = taps.size();
  tile.a_stride = all_inside ? depth_stride_ : 1;
  tile.a_tap_step = all_inside ? 0 : kTileRows;
  tile.tap_offsets = offsets_.data() + taps.begin;
  const Corner& last = corners[tile.rows - 1];
  const int64_t further = last.inside ? (places_[2] - 1 - last.position[2]) / strides_[2] : 0;
  table.run = {first_row + tile.rows, first_row + tile.rows + further};
  table.run_start = starts[tile.rows - 1];
  for (int64_t tap = 0; tap < (all_inside ? 1 : taps.size()); ++tap) {
    std::ranges::copy(starts, table.taps.begin() + tap * kTileRows);
  }
  for (int64_t r = 0; r < tile.rows && !all_inside; ++r) {
    const Corner& corner = corners[r];
    if (by_line_ && (depth_stride_ != 1 || !within(corner.position[2], places_[2]))) {
      copy_lines(&table.taps[r], &table.lines[r * kMaxDepth], image, corner, taps, depth);
    } else if (!corner.inside) {
      patch_edge(&table.taps[r], corner, taps);
    }
  }
  table.skipped = 0;
  if (skips_padding_ && !all_inside) trim(tile, table);
}

}  // namespace tilecast

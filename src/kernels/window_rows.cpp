// The rows of an image as a matrix, found through pointers instead of being copied out.
#include "kernels/window_rows.h"

#include <algorithm>

namespace tilecast {
namespace {

constexpr std::array<int64_t, WindowRows::kMaxTaps> kNoOffsets{};

/// The entries of `dims` from `first` on, with `missing` in front to make three.
std::array<int64_t, 3> as_triple(const Dims& dims, int64_t missing, int first = 0) {
  std::array<int64_t, 3> triple{missing, missing, missing};
  std::copy_backward(dims.begin() + first, dims.end(), triple.end());
  return triple;
}

bool within(int64_t position, int64_t size) {
  return static_cast<std::uint64_t>(position) < static_cast<std::uint64_t>(size);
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
      image_stride_(image.strides[0]) {}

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
  rows.depth_ = rows.kernel_[2];
  rows.depth_stride_ = dx * rows.input_strides_[2];
  for (int64_t channel = 0; channel < image.shape[1]; ++channel) {
    for (int64_t z = 0; z < rows.kernel_[0]; ++z) {
      for (int64_t y = 0; y < rows.kernel_[1]; ++y) {
        rows.offsets_.push_back(channel * image.strides[1] + rows.offset_of({z * dz, y * dy, 0}));
      }
    }
  }
  return rows;
}

int64_t WindowRows::offset_of(const Triple& position) const {
  return position[0] * input_strides_[0] + position[1] * input_strides_[1] +
         position[2] * input_strides_[2];
}

void WindowRows::point(Tile& tile, Table& table, const float* image, int64_t first_row,
                       Range taps) const {
  Triple pixel;
  int64_t index = first_row;
  for (int axis = 2; axis >= 0; --axis) {
    pixel[axis] = output_[axis] == 1 ? 0 : index % output_[axis];
    index = output_[axis] == 1 ? index : index / output_[axis];
  }
  std::array<Triple, kTileRows> corners;
  std::array<int64_t, kTileRows> starts;
  std::array<bool, kTileRows> inside;
  bool all_inside = true;
  for (int64_t r = 0; r < tile.rows; ++r) {
    inside[r] = true;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t corner = corners[r][axis] = pixel[axis] * strides_[axis] - pads_[axis];
      inside[r] &= corner >= 0 && corner + (kernel_[axis] - 1) * dilations_[axis] < input_[axis];
    }
    all_inside &= inside[r];
    starts[r] = index * image_stride_ + offset_of(corners[r]);
    int axis = 2;
    for (; axis >= 0 && ++pixel[axis] == output_[axis]; --axis) pixel[axis] = 0;
    if (axis < 0) ++index;
  }

  tile.a = table.data();
  tile.taps = taps.size();
  tile.a_tap_step = all_inside ? 0 : kTileRows;
  tile.tap_offsets = all_inside ? offsets_.data() + taps.begin : kNoOffsets.data();
  for (int64_t r = 0; r < tile.rows; ++r) {
    if (all_inside) {
      table[r] = image + starts[r];
      continue;
    }
    const auto [z, y, x] = corners[r];
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const auto [dz, dy, dx] = positions_[tap];
      const bool real = inside[r] || (within(x + dx, input_[2]) && within(y + dy, input_[1]) &&
                                      within(z + dz, input_[0]));
      table[(tap - taps.begin) * kTileRows + r] =
          real ? image + (starts[r] + offsets_[tap]) : outside_.data();
    }
  }
}

}  // namespace tilecast

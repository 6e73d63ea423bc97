// The one loop over strided operands: it merges axes, orders them and cuts them into tiles.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "layout/axes.h"

namespace tilecast {

/// The most operands that one loop or kernel takes, its output included.
inline constexpr int kMaxOperands = 16;

/// A two-dimensional window on an operand. Strides count elements.
struct Plane {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  /// The plane that starts at (`row`, `column`) of this one.
  Plane from(int64_t row, int64_t column, int64_t element_size) const {
    return {data + (row * row_stride + column * column_stride) * element_size, row_stride,
            column_stride};
  }
};

/// Walks layouts of one shape in the memory order of the first. Columns run along its innermost
/// axis. Where another operand lies across that axis, rows run along that operand's innermost
/// axis and tiles are square, so that both use whole cache lines.
class StridedLoop {
 public:
  /// A task covers about `task_elements` elements.
  StridedLoop(std::span<const Layout> layouts, std::vector<int64_t> element_sizes,
              int64_t task_elements);

  int64_t tasks() const { return tasks_; }

  /// Calls `visit(planes, rows, columns)` for each tile of a task. `data` holds the address of
  /// each operand's first element.
  template <class Visit>
  void run(int64_t task, std::byte* const* data, Visit visit) const {
    std::array<int64_t, kMaxOperands> offsets;
    std::array<Plane, kMaxOperands> planes;
    const Range tiles = even_part(tiles_, tasks_, task);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t band = tile / column_tiles_;
      const Range columns = block_part(columns_, tile_columns_, tile % column_tiles_);
      const Range rows = block_part(rows_, tile_rows_, band % row_tiles_);
      outer_.locate(band / row_tiles_, offsets.data());
      for (int i = 0; i < count(sizes_); ++i) {
        const Plane whole{data[i] + offsets[i] * sizes_[i], row_strides_[i], column_strides_[i]};
        planes[i] = whole.from(rows.begin, columns.begin, sizes_[i]);
      }
      visit(planes.data(), rows.size(), columns.size());
    }
  }

 private:
  int crossing_axis() const;

  MergedAxes outer_;
  std::vector<int64_t> sizes_, row_strides_, column_strides_;
  int64_t rows_, columns_, tile_rows_, tile_columns_, row_tiles_, column_tiles_, tiles_, tasks_;
};

}  // namespace tilecast

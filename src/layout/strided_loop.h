// The one loop over strided operands: it merges axes, orders them and cuts them into tiles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "layout/axes.h"
#include "layout/tiling.h"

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

  /// Follows `tiling`. Axes that it does not name go outermost.
  StridedLoop(std::span<const Layout> layouts, std::vector<int64_t> element_sizes,
              int64_t task_elements, const Tiling& tiling);

  /// Walks `axes` strictly in their order, with one tile of about `task_elements` to a task.
  static StridedLoop in_order(MergedAxes axes, std::vector<int64_t> element_sizes,
                              int64_t task_elements);

  /// Sets the tiles of a loop that follows no tiling.
  void cut(int64_t tile_rows, int64_t tile_columns, int64_t task_elements);

  /// As in "loops of [16, 16] over tiles of 64 x 64".
  std::string describe() const;

  int64_t tasks() const { return tasks_; }
  int64_t columns() const { return columns_; }
  int64_t tile_elements() const { return tile_rows_ * tile_columns_; }
  int64_t tile_columns() const { return tile_columns_; }
  int64_t row_stride(int operand) const { return row_strides_[operand]; }
  int64_t column_stride(int operand) const { return column_strides_[operand]; }
  /// Whether an operand is contiguous down the rows, and so has to be transposed.
  bool crosses(int operand) const {
    return row_strides_[operand] == 1 && std::abs(column_strides_[operand]) > 1;
  }
  /// Whether the output has contiguous rows and is too large to stay in the caches.
  bool streams() const { return streams_; }
  /// The bytes from most tiles of an operand to the next, or 0 if it is small enough to be at hand.
  int64_t ahead(int operand) const;

  /// Calls `visit(planes, rows, columns)` for each tile of a task. `data` holds the address of
  /// each operand's first element.
  template <class Visit>
  void run(int64_t task, std::byte* const* data, Visit visit) const {
    std::array<int64_t, kMaxOperands> offsets;
    std::array<Plane, kMaxOperands> planes;
    const Range tiles = even_part(tiles_, tasks_, task);
    if (!nest_.empty()) [[unlikely]] {
      for (int64_t tile = tiles.begin * group_; tile < tiles.end * group_; ++tile) {
        const auto [rows, columns] = locate_in_nest(tile, data, planes.data());
        if (prefetches_) prefetch_tile(tile + 1, data);
        if (rows > 0) visit(planes.data(), rows, columns);
      }
      return;
    }
    const int64_t inner_tiles = downwards_ ? row_tiles_ : column_tiles_;
    const int64_t outer_tiles = downwards_ ? column_tiles_ : row_tiles_;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t band = tile / inner_tiles;
      const int64_t plane = band / outer_tiles;
      const int64_t inner = tile - band * inner_tiles;
      const int64_t outer = band - plane * outer_tiles;
      const Range columns = block_part(columns_, tile_columns_, downwards_ ? outer : inner);
      const Range rows = block_part(rows_, tile_rows_, downwards_ ? inner : outer);
      outer_.locate(plane, offsets.data());
      for (int i = 0; i < count(sizes_); ++i) {
        const Plane whole{data[i] + offsets[i] * sizes_[i], row_strides_[i], column_strides_[i]};
        planes[i] = whole.from(rows.begin, columns.begin, sizes_[i]);
      }
      visit(planes.data(), rows.size(), columns.size());
    }
  }

 private:
  struct Loop {
    int64_t axis, step, count;
  };

  StridedLoop(MergedAxes axes, std::vector<int64_t> element_sizes, bool may_cross);
  int crossing_axis() const;
  void cut_nest(int parallel, int64_t task_elements);
  /// Returns the tile's rows and columns, which are 0 beyond the end of a ragged axis.
  std::pair<int64_t, int64_t> locate_in_nest(int64_t tile, std::byte* const* data,
                                             Plane* planes) const;
  void prefetch_tile(int64_t tile, std::byte* const* data) const;

  MergedAxes outer_;
  std::vector<int64_t> sizes_, row_strides_, column_strides_;
  int64_t elements_, rows_, columns_;
  int64_t tile_rows_ = 1, tile_columns_ = 1, row_tiles_ = 1, column_tiles_ = 1, tiles_ = 1,
          tasks_ = 1;
  bool crossed_, streams_;
  bool downwards_ = false;  // Whether the next tile is the one below.

  // Under a tiling, `outer_` has all axes, the last two loops step from tile to tile, and `tiles_`
  // counts groups of tiles that one thread takes together.
  std::vector<Loop> nest_;
  int64_t group_ = 1;
  bool prefetches_ = false;
};

}  // namespace tilecast

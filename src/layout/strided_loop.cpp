// The one loop over strided operands: it merges axes, orders them and cuts them into tiles.
#include "layout/strided_loop.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace tilecast {
namespace {

// 16 KiB of float32: a tile of the source and one of the destination fit in L1 together.
constexpr int64_t kTileElements = 4096;
constexpr int64_t kSquareSide = 64;

}  // namespace

StridedLoop::StridedLoop(std::span<const Layout> layouts, std::vector<int64_t> element_sizes,
                         int64_t task_elements)
    : outer_(layouts), sizes_(std::move(element_sizes)) {
  const int64_t elements = outer_.numel();
  columns_ = outer_.take(outer_.shape.size() - 1, column_strides_);
  const int crossing = crossing_axis();
  rows_ = outer_.take(crossing >= 0 ? crossing : outer_.shape.size() - 1, row_strides_);

  const int64_t few_rows = std::clamp<int64_t>(rows_, 1, crossing >= 0 ? kSquareSide : 1);
  const int64_t widest = kTileElements / few_rows / kSquareSide * kSquareSide;
  tile_columns_ = std::clamp<int64_t>(columns_, 1, widest);
  tile_rows_ = kTileElements / tile_columns_;
  if (tile_rows_ > kSquareSide) tile_rows_ -= tile_rows_ % kSquareSide;

  row_tiles_ = ceil_div(rows_, tile_rows_);
  column_tiles_ = ceil_div(columns_, tile_columns_);
  tiles_ = outer_.numel() * row_tiles_ * column_tiles_;
  tasks_ = std::min(tiles_, std::max<int64_t>(1, elements / task_elements));
}

/// The axis on which some operand moves in smaller steps than it does along the columns, or -1.
int StridedLoop::crossing_axis() const {
  for (int i = 1; i < count(sizes_); ++i) {
    int best = -1;
    int64_t smallest = std::abs(column_strides_[i]);
    for (int axis = 0; axis < outer_.shape.size(); ++axis) {
      const int64_t stride = std::abs(outer_.strides[i][axis]);
      if (stride != 0 && stride < smallest) {
        best = axis;
        smallest = stride;
      }
    }
    if (best >= 0) return best;
  }
  return -1;
}

}  // namespace tilecast

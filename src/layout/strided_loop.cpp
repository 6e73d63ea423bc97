// The one loop over strided operands: it merges axes, orders them and cuts them into tiles.
#include "layout/strided_loop.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/text.h"

namespace tilecast {
namespace {

// 16 KiB of float32: a tile of the source and one of the destination fit in L1 together.
constexpr int64_t kTileElements = 4096;
constexpr int64_t kSquareSide = 64;
// An output of this size and its inputs push each other out of a 32 MiB L3.
constexpr int64_t kStreamBytes = 16 << 20;
// From here on, an operand and the output do not fit in L2 together.
constexpr int64_t kPrefetchBytes = 512 << 10;
// Out of cache, a transposing tile reads runs of four cache lines and writes longer ones.
constexpr int64_t kReadRunBytes = 256;
constexpr int64_t kWriteRunElements = 256;

}  // namespace

StridedLoop::StridedLoop(MergedAxes axes, std::vector<int64_t> element_sizes, bool may_cross)
    : outer_(std::move(axes)), sizes_(std::move(element_sizes)), elements_(outer_.numel()) {
  columns_ = outer_.take(outer_.shape.size() - 1, column_strides_);
  const int crossing = may_cross ? crossing_axis() : -1;
  crossed_ = crossing >= 0;
  rows_ = outer_.take(crossed_ ? crossing : outer_.shape.size() - 1, row_strides_);
  streams_ = column_strides_[0] == 1 && elements_ * sizes_[0] >= kStreamBytes;
}

StridedLoop::StridedLoop(std::span<const Layout> layouts, std::vector<int64_t> element_sizes,
                         int64_t task_elements)
    : StridedLoop(MergedAxes(layouts), std::move(element_sizes), true) {
  const bool transposes = crossed_ && std::min(rows_, columns_) >= 16;
  downwards_ = transposes && elements_ * sizes_[0] >= kPrefetchBytes;
  // Each streaming task ends by waiting for its stores.
  if (streams_) task_elements *= 8;
  if (streams_ && transposes) {
    cut(kReadRunBytes / sizes_[0], kWriteRunElements, task_elements);
    return;
  }
  const int64_t few_rows = std::clamp<int64_t>(rows_, 1, crossed_ ? kSquareSide : 1);
  const int64_t widest = kTileElements / few_rows / kSquareSide * kSquareSide;
  const int64_t width = std::clamp<int64_t>(columns_, 1, widest);
  const int64_t height = kTileElements / width;
  cut(height > kSquareSide ? height - height % kSquareSide : height, width, task_elements);
}

StridedLoop StridedLoop::in_order(MergedAxes axes, std::vector<int64_t> element_sizes,
                                  int64_t task_elements) {
  StridedLoop loop(std::move(axes), std::move(element_sizes), false);
  loop.cut(task_elements / std::max<int64_t>(loop.columns_, 1), task_elements, task_elements);
  return loop;
}

void StridedLoop::cut(int64_t tile_rows, int64_t tile_columns, int64_t task_elements) {
  tile_rows_ = std::max<int64_t>(1, std::min(rows_, tile_rows));
  tile_columns_ = std::clamp<int64_t>(columns_, 1, tile_columns);
  row_tiles_ = ceil_div(rows_, tile_rows_);
  column_tiles_ = ceil_div(columns_, tile_columns_);
  tiles_ = outer_.numel() * row_tiles_ * column_tiles_;
  tasks_ = std::min(tiles_, std::max<int64_t>(1, elements_ / task_elements));
}

std::string StridedLoop::describe() const {
  Dims counts;
  if (nest_.empty()) {
    counts = {outer_.numel(), row_tiles_, column_tiles_};
    if (downwards_) std::swap(counts[1], counts[2]);
  }
  std::vector<int64_t> loops(counts.begin(), counts.end());
  for (const Loop& loop : nest_) loops.push_back(loop.count);
  std::erase(loops, 1);
  return fmt::format("loops of [{}] over tiles of {} x {}{}", join(loops), tile_rows_,
                     tile_columns_, downwards_ || prefetches_ ? ", prefetching the next" : "");
}

int64_t StridedLoop::ahead(int operand) const {
  if (!downwards_) return 0;
  const int64_t step = row_tiles_ > 1         ? tile_rows_ * row_strides_[operand]
                       : column_tiles_ > 1    ? tile_columns_ * column_strides_[operand]
                       : outer_.shape.empty() ? 0
                                              : outer_.strides[operand].back();
  return step * sizes_[operand];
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

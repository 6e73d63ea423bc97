// The strided loop under a tiling that was set by hand.
#include <algorithm>

#include "base/cpu.h"
#include "layout/strided_loop.h"

namespace tilecast {
namespace {

// A larger tile is visited in parts, in the same order, which bounds a kernel's scratch.
constexpr int64_t kMostTileElements = 16 << 10;
// A parallel loop that runs inside the tiles is cut into at least so many parts.
constexpr int64_t kParallelParts = 16;
constexpr int64_t kMostTasks = 4096;

}  // namespace

StridedLoop::StridedLoop(std::span<const Layout> layouts, std::vector<int64_t> element_sizes,
                         int64_t task_elements, const Tiling& tiling)
    : sizes_(std::move(element_sizes)),
      elements_(layouts[0].numel()),
      crossed_(false),
      streams_(false),
      prefetches_(tiling.prefetch > 0) {
  const int rank = layouts[0].rank();
  outer_.shape = layouts[0].shape;
  for (const Layout& layout : layouts) outer_.strides.push_back(layout.strides);

  // Axis -1 stands for one of size 1, so that there always are rows and columns.
  nest_ = {{-1, 1}, {-1, 1}};
  for (int axis = 0; axis < rank; ++axis) {
    if (outer_.shape[axis] > 1 && !tiling.axes.contains(axis - rank)) nest_.push_back({axis, 1});
  }
  int parallel = -1;
  for (int loop = 0; loop < tiling.axes.size(); ++loop) {
    const int64_t axis = tiling.axes[loop] + rank;
    const bool last = std::count(&tiling.axes[loop], tiling.axes.end(), tiling.axes[loop]) == 1;
    if (axis >= 0 && outer_.shape[axis] > 1) nest_.push_back({axis, last ? 1 : tiling.steps[loop]});
    if (loop == tiling.parallel) parallel = count(nest_) - 1;
  }
  if (const Loop& rows = nest_[nest_.size() - 2]; rows.step > 1 || rows.axis == nest_.back().axis) {
    if (parallel == count(nest_) - 1) ++parallel;
    nest_.insert(nest_.end() - 1, {-1, 1});
  }
  cut_nest(parallel, task_elements);
}

void StridedLoop::cut_nest(int parallel, int64_t task_elements) {
  Dims left = outer_.shape;
  for (Loop& loop : nest_) {
    loop.count = loop.axis < 0 ? 1 : ceil_div(left[loop.axis], loop.step);
    if (loop.axis >= 0) left[loop.axis] = std::min(left[loop.axis], loop.step);
  }
  const auto make_tiles = [&](int index, int64_t most, int64_t unit,
                              std::vector<int64_t>& strides) {
    Loop& loop = nest_[index];
    if (index == parallel)
      most = std::min(most, round_up(ceil_div(loop.count, kParallelParts), unit));
    loop.step = std::clamp<int64_t>(most, 1, loop.count);
    loop.count = ceil_div(loop.count, loop.step);
    for (const Dims& all : outer_.strides) strides.push_back(loop.axis < 0 ? 0 : all[loop.axis]);
    return loop.step;
  };
  const int64_t most = std::min(kMostTileElements, std::max<int64_t>(task_elements, 1));
  columns_ = nest_.back().count;
  rows_ = nest_[nest_.size() - 2].count;
  const int64_t unit = std::min(most, kCacheLine);
  tile_columns_ = make_tiles(count(nest_) - 1, most, unit, column_strides_);
  const int64_t most_rows = nest_.back().count > 1 ? 1 : most / tile_columns_;
  tile_rows_ = make_tiles(count(nest_) - 2, most_rows, 1, row_strides_);

  for (int loop = 0; loop < count(nest_); ++loop) {
    (parallel < 0 || loop <= parallel ? tiles_ : group_) *= nest_[loop].count;
  }
  tasks_ = std::clamp<int64_t>(parallel < 0 ? elements_ / most : kMostTasks, 1, tiles_);
}

std::pair<int64_t, int64_t> StridedLoop::locate_in_nest(int64_t tile, std::byte* const* data,
                                                        Plane* planes) const {
  std::array<Range, kMaxRank> ranges;
  for (int axis = 0; axis < outer_.shape.size(); ++axis) ranges[axis].end = outer_.shape[axis];
  int64_t inner = tiles_ * group_;
  for (const auto& [axis, step, count] : nest_) {
    if (count == 1) continue;
    inner /= count;
    Range& range = ranges[axis];
    range.begin += tile / inner % count * step;
    range.end = std::min(range.end, range.begin + step);
    if (range.size() <= 0) return {0, 0};
  }
  for (int i = 0; i < count(sizes_); ++i) {
    int64_t offset = 0;
    for (int axis = 0; axis < outer_.shape.size(); ++axis) {
      offset += ranges[axis].begin * outer_.strides[i][axis];
    }
    planes[i] = {data[i] + offset * sizes_[i], row_strides_[i], column_strides_[i]};
  }
  const auto size_of = [&](const Loop& loop) {
    return loop.axis < 0 ? 1 : ranges[loop.axis].size();
  };
  return {size_of(nest_[nest_.size() - 2]), size_of(nest_.back())};
}

void StridedLoop::prefetch_tile(int64_t tile, std::byte* const* data) const {
  std::array<Plane, kMaxOperands> planes;
  const auto [rows, columns] = locate_in_nest(tile, data, planes.data());
  for (int i = 1; rows > 0 && i < count(sizes_); ++i) {
    const bool down = crosses(i);
    const int64_t runs = down ? columns : row_strides_[i] == 0 ? 1 : rows;
    const int64_t bytes = (down ? rows : column_strides_[i] == 1 ? columns : 1) * sizes_[i];
    for (int64_t run = 0; run < runs; ++run) {
      const std::byte* start = planes[i].from(down ? 0 : run, down ? run : 0, sizes_[i]).data;
      for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at, 0, 2);
    }
  }
}

}  // namespace tilecast

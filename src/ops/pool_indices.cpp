// Where max pooling finds its results.
#include "ops/pool_indices.h"

#include <algorithm>

#include "kernels/window_rows.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

/// On contiguous, channels-last images. `Position` has the size of T, so that both fill a vector.
template <class T, class Position>
struct Search {
  WindowGeometry window;
  Dims sizes;    ///< Of the spatial axes.
  Dims weights;  ///< Of each in a position.
  int64_t channels, windows, tasks;

  void operator()(const Task& task) const {
    const int64_t pixels = product(sizes);
    const int64_t each = product(window.output);
    auto* const best = reinterpret_cast<T*>(task.scratch);
    auto* const found = reinterpret_cast<Position*>(best + channels);
    const Range part = even_part(windows, tasks, task.index);
    for (int64_t i = part.begin; i < part.end; ++i) {
      const T* image = task.operand<T>(1) + i / each * pixels * channels;
      std::fill_n(found, channels, -1);
      std::fill_n(best, channels, 0);
      visit_taps(i % each, each, 0, 0, 0, [&](int64_t pixel, Position position) {
        const T* x = image + pixel * channels;
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) {
          const bool better = (found[c] < 0) | (!(x[c] <= best[c]) & (best[c] == best[c]));
          found[c] = better ? position : found[c];
          best[c] = better ? x[c] : best[c];
        }
      });
      int64_t* out = task.operand<int64_t>(0) + i * channels;
      const int64_t first = i / each * channels;
      for (int64_t c = 0; c < channels; ++c) out[c] = (first + c) * pixels + found[c];
    }
  }

  /// Of window `index` among the `total` on the axes from `axis` on.
  void visit_taps(int64_t index, int64_t total, int axis, int64_t pixel, int64_t position,
                  const auto& visit) const {
    if (axis == sizes.size()) return visit(pixel, static_cast<Position>(position));
    const int64_t inner = total / window.output[axis];
    const int64_t rest = index % inner;
    int64_t at = index / inner * window.strides[axis] - window.pads_before[axis];
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap, at += window.dilations[axis]) {
      if (at < 0 || at >= sizes[axis]) continue;
      visit_taps(rest, inner, axis + 1, pixel * sizes[axis] + at, position + at * weights[axis],
                 visit);
    }
  }
};

}  // namespace

Operand PoolIndices::prepare(Call& call) const {
  const int rank = call.rank(0);
  const Dims sizes = call[0].shape().slice(2, rank);
  const int64_t size = size_of(call.dtype(0));
  const bool narrow = size <= (is_floating(call.dtype(0)) ? 4 : 2) && product(sizes) >> 31 == 0;
  const Operand x = call.schedule.to_order(
      call.schedule.cast(call[0], narrow ? DType::float32 : DType::float64), channels_last(rank));
  const Operand out = call.allocate(channels_last(rank));
  Dims order = iota(sizes.size());
  if (column_major) std::ranges::reverse(order);

  const WindowGeometry window = pool.window.geometry(call, pool.kernel);
  const Dims weights = Layout::dense(sizes, order).strides;
  const int64_t channels = x.shape()[1];
  const int64_t windows = out.layout.numel() / channels;
  const int64_t tasks = task_count(windows, product(pool.kernel) * channels * 16);
  Kernel kernel{.name = "pool_indices", .tasks = tasks, .scratch_bytes = channels * 16};
  if (narrow) {
    kernel.run = Search<float, std::int32_t>{window, sizes, weights, channels, windows, tasks};
  } else {
    kernel.run = Search<double, int64_t>{window, sizes, weights, channels, windows, tasks};
  }
  call.schedule.launch(std::move(kernel), {out, x});
  return out;
}

}  // namespace tilecast

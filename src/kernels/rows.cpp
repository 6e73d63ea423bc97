// Kernels that treat each contiguous row of float32 by itself: softmax and normalisation.
#include "kernels/rows.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "kernels/targets.h"
#include "layout/axes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"

#ifndef TILECAST_KERNELS_ROWS_ROW
#define TILECAST_KERNELS_ROWS_ROW
namespace tilecast {
namespace {

struct Row {
  float* out;
  const float* in;
  int64_t third;  ///< Its offset in a third operand.
};
constexpr int64_t kMostRows = 8;

}  // namespace
}  // namespace tilecast
#endif

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// A NaN that the maximum misses still reaches the sum, and through it every output.

void softmax(float* out, const float* in, int64_t size) {
  scale_row(out, out, size, static_cast<float>(1 / exp_row(out, in, size, max_row(in, size))));
}

void log_softmax(float* out, const float* in, int64_t size) {
  const F top = splat(max_row(in, size));
  const double sum = sum_row(
      size, [&](auto place) HWY_ATTR { return element::exp_nonpositive(place.load(in) - top); });
  const F log_sum = splat(static_cast<float>(std::log(sum)));
  for_each_place(size,
                 [&](auto place) HWY_ATTR { place.store(place.load(in) - top - log_sum, out); });
}

void add_rows(float* out, const float* a, const float* b, int64_t size) {
  for_each_place(size,
                 [&](auto place) HWY_ATTR { place.store(place.load(a) + place.load(b), out); });
}

/// Takes each stage through all the rows, so that the latencies of their sums overlap.
void normalize(std::span<const Row> rows, int64_t size, const Normalization& how,
               const float* scale, const float* shift) {
  const double share = 1.0 / static_cast<double>(size);
  std::array<float, kMostRows> means{};
  std::array<float, kMostRows> factors;
  for (int i = 0; i < count(rows) && how.centers; ++i) {
    const float* in = rows[i].in;
    const double sum = sum_row(size, [&](auto place) HWY_ATTR { return place.load(in); });
    means[i] = static_cast<float>(sum * share);
  }
  for (int i = 0; i < count(rows); ++i) {
    const float* in = rows[i].in;
    const F mean = splat(means[i]);
    const double squares = sum_row(size, [&](auto place) HWY_ATTR {
      const F deviation = place.load(in) - mean;
      return deviation * deviation;
    });
    factors[i] = 1 / std::sqrt(static_cast<float>(squares * share) + how.epsilon);
  }
  for (int i = 0; i < count(rows); ++i) {
    const Row row = rows[i];
    const F mean = splat(means[i]);
    const F factor = splat(factors[i]);
    for_each_place(size, [&](auto place) HWY_ATTR {
      F y = (place.load(row.in) - mean) * factor;
      if (shift != nullptr) {
        y = hn::MulAdd(y, place.load(scale), place.load(shift));
      } else if (scale != nullptr) {
        y = y * place.load(scale);
      }
      place.store(y, row.out);
    });
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {
namespace {

/// Calls `run_rows(rows, size, task)` for a few rows at a time, which fit in L1. An element costs
/// `flops`.
Kernel row_kernel(std::string_view name, const Layout& out, const Layout& in, const Layout& third,
                  int64_t flops, auto run_rows) {
  const int last = out.rank() - 1;
  const int64_t size = out.shape.back();
  const MergedAxes rows(
      std::array{out.selected(last, 0), in.selected(last, 0), third.selected(last, 0)});
  const int64_t tasks = task_count(rows.numel(), round_up(size, 64) * flops);
  Kernel kernel{name, tasks, 0, out.numel() * flops};
  kernel.loops = [lines = rows.numel(), size] {
    return fmt::format("loops of [{}] over tiles of 1 x {}", lines, size);
  };
  const int64_t most = std::clamp<int64_t>(2048 / std::max<int64_t>(size, 1), 1, kMostRows);
  kernel.run = [=](const Task& task) {
    const Range part = even_part(rows.numel(), tasks, task.index);
    std::array<Row, kMostRows> few;
    for (int64_t row = part.begin; row < part.end; row += most) {
      const std::span now = std::span(few).first(std::min(most, part.end - row));
      for (int i = 0; i < count(now); ++i) {
        std::array<int64_t, 3> offsets{};
        rows.locate(row + i, offsets.data());
        now[i] = {task.operand<float>(0) + offsets[0], task.operand<float>(1) + offsets[1],
                  offsets[2]};
      }
      run_rows(now, size, task);
    }
  };
  return kernel;
}

}  // namespace

Kernel softmax_kernel(const Layout& out, const Layout& in, bool logarithm) {
  constexpr int64_t kFlops = 16;
  const auto run = logarithm ? TC_DISPATCH(log_softmax) : TC_DISPATCH(softmax);
  return row_kernel("softmax", out, in, in, kFlops,
                    [run](std::span<Row> rows, int64_t size, const Task&) {
                      for (const Row& row : rows) run(row.out, row.in, size);
                    });
}

Kernel normalize_kernel(const Layout& out, const Layout& in, const Normalization& normalization) {
  constexpr int64_t kFlops = 8;
  return row_kernel(normalization.centers ? "layer_norm" : "rms_norm", out, in,
                    normalization.residual.value_or(in), kFlops,
                    [run = TC_DISPATCH(normalize), add = TC_DISPATCH(add_rows),
                     how = normalization](std::span<Row> rows, int64_t size, const Task& task) {
                      if (how.residual) {
                        const float* residual =
                            task.operand<float>(2 + int{how.scales} + int{how.shifts});
                        for (Row& row : rows) {
                          add(row.out, row.in, residual + row.third, size);
                          row.in = row.out;
                        }
                      }
                      run(rows, size, how, how.scales ? task.operand<float>(2) : nullptr,
                          how.shifts ? task.operand<float>(3) : nullptr);
                    });
}

}  // namespace tilecast
#endif

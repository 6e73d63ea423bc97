// Kernels that walk along an axis in order: running sums and the places of extremes.
#include "kernels/scan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/visit_dtype.h"
#include "kernels/reduce.h"
#include "kernels/scalar_functions.h"
#include "layout/strided_loop.h"

namespace tilecast {
namespace {

// An element takes a few cycles, as long as streaming this many bytes does.
constexpr int64_t kElementCost = 32;

template <class T>
using Sum = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <Running kRunning, class T>
T accumulate(T sum, T x) {
  if constexpr (kRunning == Running::log_sum_exp) {
    const T top = scalar::max(sum, x);
    return std::isfinite(top) ? top + std::log1p(std::exp(-std::abs(sum - x))) : top;
  } else {
    return kRunning == Running::sum ? scalar::add(sum, x) : scalar::mul(sum, x);
  }
}

/// The running sums down `size` rows of `width` columns. `sums` has room for a row.
template <class T, Running kRunning>
void running_sums(const Plane& out, const Plane& in, int64_t size, int64_t width, bool exclusive,
                  Sum<T>* sums) {
  Sum<T> identity = kRunning == Running::product ? 1 : 0;
  if constexpr (kRunning == Running::log_sum_exp)
    identity = -std::numeric_limits<double>::infinity();
  const auto step = [exclusive](Sum<T>& sum, T x) {
    const Sum<T> before = std::exchange(sum, accumulate<kRunning, Sum<T>>(sum, x));
    return static_cast<T>(exclusive ? before : sum);
  };
  if (width == 1) {
    Sum<T> sum = identity;
    const auto [to, from] = std::pair{out, in};
    for (int64_t i = 0; i < size; ++i) {
      to.as<T>()[i * to.row_stride] = step(sum, from.as<T>()[i * from.row_stride]);
    }
    return;
  }
  std::fill_n(sums, width, identity);
  for (int64_t i = 0; i < size; ++i) {
    T* y = out.as<T>() + i * out.row_stride;
    const T* x = in.as<T>() + i * in.row_stride;
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) y[j] = step(sums[j], x[j]);
  }
}

/// The position of the first extreme, or with `backwards` of the last.
template <class T>
int64_t place_of_extreme(const T* x, int64_t stride, int64_t size, bool largest, bool backwards) {
  const int64_t step = backwards ? -1 : 1;
  int64_t place = backwards ? size - 1 : 0;
  T best = x[place * stride];
  for (int64_t i = place + step; 0 <= i && i < size && best == best; i += step) {
    const T value = x[i * stride];
    if (largest ? value <= best : value >= best) continue;
    best = value;
    place = i;
  }
  return place;
}

/// The first position in `range` of NaN or of `wanted`, one of which is there.
template <class T>
int64_t find(const T* x, int64_t stride, Range range, T wanted, bool backwards) {
  constexpr int64_t kChunk = 64;
  const auto matches = [wanted](T value) { return int{value == wanted} | int{value != value}; };
  int64_t at = backwards ? range.end - 1 : range.begin;
  for (; stride == 1 && !backwards && wanted == wanted && at + kChunk < range.end; at += kChunk) {
    int found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < kChunk; ++i) found |= x[at + i] == wanted ? -1 : 0;
    if (found != 0) break;
  }
  if (!backwards && range.size() <= kChunk / 2) {
    std::uint32_t found = std::uint32_t{1} << (range.size() - 1);
    for (int64_t i = 0; i < range.size(); ++i) {
      found |= static_cast<std::uint32_t>(matches(x[(at + i) * stride])) << i;
    }
    return at + std::countr_zero(found);
  }
  const int64_t last = backwards ? range.begin : range.end - 1;
  while (at != last && matches(x[at * stride]) == 0) at += backwards ? -1 : 1;
  return at;
}

}  // namespace

Kernel cumsum_kernel(Running running, DType dtype, const Layout& out, const Layout& in,
                     bool exclusive) {
  // Lines that lie side by side are summed together, with their sums in L1.
  constexpr int64_t kWidest = 1024;
  const int last = in.rank() - 1;
  const int64_t element = size_of(dtype);
  MergedAxes lines(std::array{out.selected(last, 0), in.selected(last, 0)});
  const bool side_by_side =
      !lines.shape.empty() && lines.strides[0].back() == 1 && lines.strides[1].back() == 1;
  std::vector<int64_t> unit;
  const int64_t columns = lines.take(side_by_side ? lines.shape.size() - 1 : -1, unit);
  const int64_t blocks = ceil_div(columns, kWidest);
  const int64_t items = lines.numel() * blocks;
  const int64_t tasks = task_count(items, in.shape.back() * columns / blocks * kElementCost);
  return visit_compute_type(dtype, [&]<class T>() -> Kernel {
    auto* walk =
        running == Running::sum ? running_sums<T, Running::sum> : running_sums<T, Running::product>;
    if (running == Running::log_sum_exp) {
      check_supported(std::floating_point<T>, "{} is not supported; only floats are", dtype);
      if constexpr (std::floating_point<T>) walk = running_sums<T, Running::log_sum_exp>;
    }
    return {"cumsum", tasks, std::min(columns, kWidest) * 8, in.numel(), [=](const Task& task) {
              const Range part = even_part(items, tasks, task.index);
              for (int64_t item = part.begin; item < part.end; ++item) {
                const Range across = even_part(columns, blocks, item % blocks);
                std::array<int64_t, 2> at{};
                lines.locate(item / blocks, at.data());
                walk({task.data[0] + (at[0] + across.begin) * element, out.strides.back(), 1},
                     {task.data[1] + (at[1] + across.begin) * element, in.strides.back(), 1},
                     in.shape.back(), across.size(), exclusive,
                     reinterpret_cast<Sum<T>*>(task.scratch));
              }
            }};
  });
}

Kernel arg_extreme_kernel(DType dtype, const Layout& out, const Layout& in, const Layout& extremes,
                          bool largest, bool last_of_equals) {
  const int last = in.rank() - 1;
  const int64_t stretch = reduction_stretch(in);
  const MergedAxes lines(
      std::array{in.selected(last, 0), extremes.selected(last, 0), out.selected(last, 0)});
  const int64_t tasks =
      task_count(lines.numel(), round_up(std::min(in.shape.back(), stretch), 64) * 4);
  return visit_compute_type(dtype, [&]<class T>() -> Kernel {
    return {"arg_extreme", tasks, 0, in.numel(), [=](const Task& task) {
              const Range part = even_part(lines.numel(), tasks, task.index);
              for (int64_t line = part.begin; line < part.end; ++line) {
                std::array<int64_t, 3> at{};
                lines.locate(line, at.data());
                const T* best = task.operand<T>(2) + at[1];
                const int64_t index = place_of_extreme(
                    best, extremes.strides.back(), extremes.shape.back(), largest, last_of_equals);
                task.operand<int64_t>(0)[at[2]] =
                    find(task.operand<T>(1) + at[0], in.strides.back(),
                         block_part(in.shape.back(), stretch, index),
                         best[index * extremes.strides.back()], last_of_equals);
              }
            }};
  });
}

Kernel iota_kernel(int64_t size) {
  const int64_t tasks = task_count(size, sizeof(int64_t));
  return {.name = "iota", .tasks = tasks, .run = [=](const Task& task) {
            const Range part = even_part(size, tasks, task.index);
            auto* out = task.operand<int64_t>(0);
            std::iota(out + part.begin, out + part.end, part.begin);
          }};
}

}  // namespace tilecast

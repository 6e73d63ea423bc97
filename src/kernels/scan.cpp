// Kernels that walk along an axis in order: running sums and the places of extremes.
#include "kernels/scan.h"

#include <array>
#include <numeric>

#include "base/visit_dtype.h"
#include "kernels/scalar_functions.h"
#include "layout/axes.h"

namespace tilecast {
namespace {

/// Calls `walk(out, in)` with the start of each line along the last axis.
template <class Out, class In>
Kernel line_kernel(std::string_view name, const Layout& out, const Layout& in, auto walk) {
  // An element takes a few cycles, as long as streaming this many bytes does.
  constexpr int64_t kElementCost = 32;
  const int last = in.rank() - 1;
  const MergedAxes lines(std::array{in.selected(last, 0), out.selected(last, 0)});
  const int64_t tasks = task_count(lines.numel(), in.shape.back() * kElementCost);
  return {name, tasks, 0, in.numel(), [=](const Task& task) {
            const Range part = even_part(lines.numel(), tasks, task.index);
            for (int64_t line = part.begin; line < part.end; ++line) {
              std::array<int64_t, 2> offsets{};
              lines.locate(line, offsets.data());
              walk(task.operand<Out>(0) + offsets[1], task.operand<In>(1) + offsets[0]);
            }
          }};
}

}  // namespace

Kernel cumsum_kernel(DType dtype, const Layout& out, const Layout& in, bool exclusive) {
  const int64_t size = in.shape.back();
  const int64_t in_stride = in.strides.back();
  const int64_t out_stride = out.strides.back();
  return visit_compute_type(dtype, [&]<class T>() {
    using Sum = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    return line_kernel<T, T>("cumsum", out, in, [=](T* y, const T* x) {
      Sum sum = 0;
      for (int64_t i = 0; i < size; ++i) {
        const Sum next = scalar::add<Sum>(sum, x[i * in_stride]);
        y[i * out_stride] = static_cast<T>(exclusive ? sum : next);
        sum = next;
      }
    });
  });
}

Kernel arg_extreme_kernel(DType dtype, const Layout& out, const Layout& in, bool largest,
                          bool last_of_equals) {
  const int64_t size = in.shape.back();
  const int64_t stride = in.strides.back();
  return visit_compute_type(dtype, [&]<class T>() {
    return line_kernel<int64_t, T>("arg_extreme", out, in, [=](int64_t* y, const T* x) {
      const int64_t step = last_of_equals ? -1 : 1;
      int64_t place = last_of_equals ? size - 1 : 0;
      T best = x[place * stride];
      for (int64_t i = place + step; 0 <= i && i < size && best == best; i += step) {
        const T value = x[i * stride];
        if (largest ? value <= best : value >= best) continue;
        best = value;
        place = i;
      }
      *y = place;
    });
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

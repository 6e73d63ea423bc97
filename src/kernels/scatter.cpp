// Writing at offsets that have been checked. Threads take different parts of the table, so that
// repeated indices need no atomics.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "base/visit_dtype.h"
#include "kernels/indexing.h"
#include "kernels/scalar_functions.h"
#include "layout/strided_loop.h"

namespace tilecast {
namespace {

constexpr int64_t kOffsetSize = sizeof(int64_t);

template <class T, Update kUpdate>
T updated(T old, T given) {
  if constexpr (kUpdate == Update::replace) {
    return given;
  } else {
    const auto a = static_cast<Compute<T>>(old);    // NOLINT(bugprone-signed-char-misuse)
    const auto b = static_cast<Compute<T>>(given);  // NOLINT(bugprone-signed-char-misuse)
    if (kUpdate == Update::add) return static_cast<T>(scalar::add(a, b));
    if (kUpdate == Update::multiply) return static_cast<T>(scalar::mul(a, b));
    return static_cast<T>(kUpdate == Update::max ? scalar::max(a, b) : scalar::min(a, b));
  }
}

/// `planes` are the updates, the table and the offsets.
template <class T, Update kUpdate>
void scatter_tile(const Plane* planes, int64_t rows, int64_t columns) {
  const auto [from_step, to_step, offset_step] =
      std::array{planes[0].column_stride, planes[1].column_stride, planes[2].column_stride};
  for (int64_t row = 0; row < rows; ++row) {
    const T* from = planes[0].from(row, 0, sizeof(T)).as<T>();
    T* to = planes[1].from(row, 0, sizeof(T)).as<T>();
    const int64_t* offsets = planes[2].from(row, 0, kOffsetSize).as<int64_t>();
    if (offset_step == 0 && to_step == 1 && from_step == 1) {
      to += *offsets;
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) to[i] = updated<T, kUpdate>(to[i], from[i]);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      T& place = to[i * to_step + offsets[i * offset_step]];
      place = updated<T, kUpdate>(place, from[i * from_step]);
    }
  }
}

auto* tile_function(Update update, DType dtype) {
  if (update == Update::replace) {
    return visit_size(size_of(dtype), []<class T>() { return &scatter_tile<T, Update::replace>; });
  }
  return visit_dtype(dtype, [&]<class T>() {
    switch (update) {
      case Update::add: return &scatter_tile<T, Update::add>;
      case Update::multiply: return &scatter_tile<T, Update::multiply>;
      case Update::max: return &scatter_tile<T, Update::max>;
      default: return &scatter_tile<T, Update::min>;
    }
  });
}

struct Cut {
  int axis = -1;
  int64_t parts = 1;
};

/// The axis along which the table can be cut into the most parts. Parts that are thinner than a few
/// cache lines would have the threads fight over them.
Cut best_cut(const Layout& table, int64_t element_size) {
  constexpr int64_t kThinnest = 512;
  Cut best;
  for (int axis = 0; axis < table.rank(); ++axis) {
    const int64_t bytes = table.shape[axis] * std::abs(table.strides[axis]) * element_size;
    const int64_t parts = std::min(table.shape[axis], bytes / kThinnest);
    if (parts > best.parts) best = {axis, parts};
  }
  return best;
}

}  // namespace

Kernel scatter_kernel(Update update, DType dtype, const Layout& table, const Layout& updates,
                      const Layout& offsets, int threads) {
  struct Part {
    StridedLoop loop;
    std::array<int64_t, 3> shifts;
  };
  const int64_t size = size_of(dtype);
  const std::vector<int64_t> sizes{size, size, kOffsetSize};
  const Cut cut = best_cut(table, size);
  const int64_t tasks =
      std::min({cut.parts, int64_t{threads}, task_count(table.numel(), 2 * size)});
  std::vector<Part> parts;
  for (int64_t task = 0; task < tasks; ++task) {
    std::array layouts{updates, table, offsets};
    std::array<int64_t, 3> shifts{};
    for (int i = 0; i < 3 && tasks > 1; ++i) {
      const Range part = even_part(table.shape[cut.axis], tasks, task);
      shifts[i] = part.begin * layouts[i].strides[cut.axis] * sizes[i];
      layouts[i].shape[cut.axis] = part.size();
    }
    parts.push_back({StridedLoop::in_order({layouts, updates.axis_order()}, sizes,
                                           std::numeric_limits<int32_t>::max()),
                     shifts});
  }
  return {.name = "scatter",
          .tasks = tasks,
          .run = [parts = std::move(parts), tile = tile_function(update, dtype)](const Task& task) {
            const auto& [loop, shifts] = parts[task.index];
            const std::array data{task.data[1] + shifts[0], task.data[0] + shifts[1],
                                  task.data[2] + shifts[2]};
            for (int64_t i = 0; i < loop.tasks(); ++i) loop.run(i, data.data(), tile);
          }};
}

}  // namespace tilecast

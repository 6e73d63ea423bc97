// Writing at indices. Threads take different parts of the table, so that
// repeated indices need no atomics.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <limits>

#include "base/cpu.h"
#include "base/visit_dtype.h"
#include "kernels/copy.h"
#include "kernels/indexing.h"
#include "kernels/scalar_functions.h"
#include "layout/strided_loop.h"

namespace tilecast {
namespace {

constexpr int64_t kIndexSize = sizeof(int64_t);
constexpr int64_t kRowsAhead = 4;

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

/// `planes` are the updates, the table and the indices. Each group of elements asks for the part of
/// the table that a later row will need, as far as that is known.
template <class T, Update kUpdate>
void scatter_tile(const IndexedAxis axis, const Plane* planes, int64_t rows, int64_t columns) {
  constexpr int64_t kGroup = kCacheLine / sizeof(T);
  const auto [updates, table, places] = std::array{planes[0], planes[1], planes[2]};
  const bool by_rows =
      places.column_stride == 0 && table.column_stride == 1 && updates.column_stride == 1;
  const bool in_slices = table.column_stride == 0 && axis.stride == 1;
  for (int64_t row = 0; row < rows; ++row) {
    const T* from = updates.from(row, 0, sizeof(T)).as<T>();
    T* to = table.from(row, 0, sizeof(T)).as<T>();
    const int64_t* indices = places.from(row, 0, kIndexSize).as<int64_t>();
    if (by_rows) {
      const int64_t skip = std::min(kRowsAhead, rows - 1 - row);
      const T* later =
          to + skip * table.row_stride + axis.offset(indices[skip * places.row_stride]);
      to += axis.offset(*indices);
      int64_t at = 0;
      for (; at + kGroup <= columns; at += kGroup) {
        prefetch(later, at, sizeof(T));
        prefetch(from + at, skip * updates.row_stride, sizeof(T));
#pragma omp simd
        for (int64_t i = at; i < at + kGroup; ++i) to[i] = updated<T, kUpdate>(to[i], from[i]);
      }
      for (; at < columns; ++at) to[at] = updated<T, kUpdate>(to[at], from[at]);
      continue;
    }
    for (int64_t at = 0; at < columns; at += kGroup) {
      if (in_slices && at < axis.size) prefetch(to, table.row_stride + at, sizeof(T));
      for (int64_t i = at; i < std::min(columns, at + kGroup); ++i) {
        T& place = to[i * table.column_stride + axis.offset(indices[i * places.column_stride])];
        place = updated<T, kUpdate>(place, from[i * updates.column_stride]);
      }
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

Kernel scatter_kernel(Update update, DType dtype, const Lookup& lookup, int threads) {
  const Layout& table = lookup.table;
  struct Part {
    StridedLoop loop;
    std::array<int64_t, 3> shifts;
  };
  const int64_t size = size_of(dtype);
  const std::vector<int64_t> sizes{size, size, kIndexSize};
  const Cut cut = best_cut(table, size);
  const int64_t tasks =
      std::min({cut.parts, int64_t{threads}, task_count(table.numel(), 2 * size)});
  std::vector<Part> parts;
  for (int64_t task = 0; task < tasks; ++task) {
    std::array layouts{lookup.plain, table, lookup.indices};
    std::array<int64_t, 3> shifts{};
    for (int i = 0; i < 3 && tasks > 1; ++i) {
      const Range part = even_part(table.shape[cut.axis], tasks, task);
      shifts[i] = part.begin * layouts[i].strides[cut.axis] * sizes[i];
      layouts[i].shape[cut.axis] = part.size();
    }
    parts.push_back({StridedLoop::in_order({layouts, lookup.plain.axis_order()}, sizes,
                                           std::numeric_limits<int32_t>::max()),
                     shifts});
  }
  return {.name = "scatter",
          .tasks = tasks,
          .run =
              [parts = std::move(parts), axis = lookup.axis,
               tile = tile_function(update, dtype)](const Task& task) {
                const auto& [loop, shifts] = parts[task.index];
                const std::array data{task.data[1] + shifts[0], task.data[0] + shifts[1],
                                      task.data[2] + shifts[2]};
                for (int64_t i = 0; i < loop.tasks(); ++i) {
                  loop.run(i, data.data(), std::bind_front(tile, axis));
                }
              },
          .bytes = lookup.plain.numel() * (update == Update::replace ? 2 : 3) * size +
                   distinct_elements(lookup.indices) * kIndexSize};
}

}  // namespace tilecast

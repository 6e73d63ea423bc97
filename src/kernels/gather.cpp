// Reading at indices. docs/indexing.md gives the measurements behind each choice.
#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "base/cpu.h"
#include "base/visit_dtype.h"
#include "kernels/copy.h"
#include "kernels/indexing.h"

namespace tilecast {
namespace {

constexpr int64_t kIndexSize = sizeof(int64_t);

/// How a table is asked for its elements before they are needed.
enum class Fetch : std::uint8_t {
  on_demand,   ///< It is in the cache.
  next_slice,  ///< A row picks from a short, contiguous stretch of the table, so the next row's is
               ///< read whole.
  by_index,    ///< The indices further on say what to ask for.
};

/// `planes` are the output, the table and the indices, which vary along the columns.
template <class T, Fetch kFetch>
void gather_elements(const IndexedAxis axis, const Plane* planes, int64_t rows, int64_t columns) {
  // Enough misses in flight to cover the latency of memory.
  constexpr int64_t kAhead = 128;
  constexpr int64_t kGroup = 16;
  const int64_t next = planes[1].row_stride * sizeof(T);
  const int64_t table_step = planes[1].column_stride;
  const int64_t index_step = planes[2].column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    T* out = planes[0].from(row, 0, sizeof(T)).as<T>();
    const T* table = planes[1].from(row, 0, sizeof(T)).as<T>();
    const int64_t* indices = planes[2].from(row, 0, kIndexSize).as<int64_t>();
    const auto pick = [&](int64_t i) {
      out[i] = table[i * table_step + axis.offset(indices[i * index_step])];
    };
    int64_t i = 0;
    if constexpr (kFetch == Fetch::by_index) {
      for (; i + kAhead < columns; ++i) {
        const int64_t later = axis.unchecked_position(indices[(i + kAhead) * index_step]);
        prefetch(table + (i + kAhead) * table_step, later, axis.stride * sizeof(T));
        pick(i);
      }
    } else if constexpr (kFetch == Fetch::next_slice) {
      const int64_t lines = axis.size * sizeof(T) / kCacheLine;
      const int64_t share = ceil_div(lines * kGroup, columns);
      for (int64_t line = 0; i + kGroup <= columns; i += kGroup) {
        for (const int64_t end = std::min(lines, line + share); line < end; ++line) {
          prefetch(table, next + line * kCacheLine);
        }
#pragma GCC unroll 16
        for (int64_t j = i; j < i + kGroup; ++j) out[j] = table[axis.position(indices[j])];
      }
    }
    for (; i < columns; ++i) pick(i);
  }
}

Fetch choose_fetch(const Lookup& lookup, const StridedLoop& loop, int64_t element_size) {
  if (lookup.table_span * element_size <= cpu().l2_bytes) return Fetch::on_demand;
  const int64_t slice = lookup.axis.size * element_size;
  const bool reads_most = lookup.axis.stride == 1 && loop.column_stride(1) == 0 &&
                          loop.column_stride(2) == 1 && kCacheLine <= slice &&
                          slice <= std::min(cpu().l2_bytes / 4, loop.columns() * kCacheLine);
  return reads_most ? Fetch::next_slice : Fetch::by_index;
}

/// Copies a row of the table for each index.
struct RowGatherer {
  IndexedAxis axis;
  int64_t size;  ///< Of an element.
  bool prefetches;
  bool streams;

  /// Shorter runs come about by chance, and cost more in mispredictions than they save.
  static constexpr int64_t kShortestRun = 4;
  /// How far prefetching keeps ahead, and how much of a row it asks for.
  static constexpr int64_t kReachBytes = 8 << 10;
  static constexpr int64_t kHeadBytes = 2 << 10;

  void copy(const Plane& to, const Plane& from, int64_t rows, int64_t columns) const {
    const int64_t bytes = columns * size;
    if (rows == 1 && from.column_stride == 1 && 16 <= bytes && bytes <= 128) {
      copy_short<16>(to.data, from.data, bytes);
    } else if (from.column_stride == 1 && streams) {
      stream_plane(to, from, rows, columns, size);
    } else {
      copy_plane(to, from, rows, columns, size);
    }
  }

  void operator()(const Plane* planes, int64_t rows, int64_t columns) const {
    const Plane table = planes[1];
    const auto index = [indices = planes[2]](int64_t row) {
      return indices.as<int64_t>()[row * indices.row_stride];
    };
    const int64_t head = table.column_stride == 1 ? std::min(columns * size, kHeadBytes) : 1;
    const int64_t ahead = ceil_div(kReachBytes, round_up(columns * size, kCacheLine));
    // Rows of a table out of cache are better asked for one by one than merged.
    const std::uint64_t longest_step = prefetches ? 0 : 1;
    for (int64_t row = 0, run = 1; row < rows; row += run) {
      if (prefetches && row + ahead < rows) {
        const std::byte* later =
            table.from(row + ahead, 0, size).data + axis.offset(index(row + ahead)) * size;
        for (int64_t at = 0; at < head; at += kCacheLine) prefetch(later, at);
        prefetch(later, head - 1);
      }
      const auto moved = [&](int64_t by) {
        return static_cast<std::uint64_t>(axis.unchecked_position(index(row + by))) -
               static_cast<std::uint64_t>(axis.unchecked_position(index(row)));
      };
      Plane from = table.from(row, 0, size);
      from.data += axis.offset(index(row)) * size;
      run = 1;
      if (row + kShortestRun <= rows &&
          moved(kShortestRun - 1) <= (kShortestRun - 1) * longest_step &&
          moved(1) <= longest_step) {
        const auto step = static_cast<int64_t>(moved(1));
        while (row + run < rows && std::cmp_equal(moved(run), run * step)) ++run;
        axis.position(index(row + run - 1));
        from.row_stride += step * axis.stride;
      }
      copy(planes[0].from(row, 0, size), from, run, columns);
    }
  }
};

}  // namespace

Kernel gather_kernel(const Lookup& lookup, int64_t element_size) {
  const std::array layouts{lookup.plain, lookup.table, lookup.indices};
  const MergedAxes axes(layouts);
  const bool by_rows = !axes.shape.empty() && axes.strides[2].back() == 0;
  // Looking ahead stops at the end of a tile, so tiles are long. One element by itself takes as
  // long as streaming several does.
  constexpr int64_t kMostTasks = 64;
  const int64_t least = by_rows ? kTaskBytes / element_size : 4096;
  const StridedLoop loop =
      StridedLoop::in_order(axes, {element_size, element_size, kIndexSize},
                            std::max(least, lookup.plain.numel() / kMostTasks));
  Kernel kernel{.name = "gather", .tasks = loop.tasks()};
  const Fetch fetch = choose_fetch(lookup, loop, element_size);
  kernel.algorithm = fetch == Fetch::on_demand ? "direct" : "prefetch";
  kernel.bytes = lookup.plain.numel() * 2 * element_size +
                 lookup.plain.numel() / (by_rows ? loop.columns() : 1) * kIndexSize;
  if (by_rows) {
    const RowGatherer rows{lookup.axis, element_size, fetch != Fetch::on_demand, loop.streams()};
    kernel.run = [=](const Task& task) {
      loop.run(task.index, task.data, rows);
      if (rows.streams) finish_streaming();
    };
    return kernel;
  }
  const auto pick = visit_size(element_size, [&]<class T>() {
    switch (fetch) {
      case Fetch::next_slice: return &gather_elements<T, Fetch::next_slice>;
      case Fetch::by_index: return &gather_elements<T, Fetch::by_index>;
      default: return &gather_elements<T, Fetch::on_demand>;
    }
  });
  kernel.run = [=, axis = lookup.axis](const Task& task) {
    loop.run(task.index, task.data, std::bind_front(pick, axis));
  };
  return kernel;
}

}  // namespace tilecast

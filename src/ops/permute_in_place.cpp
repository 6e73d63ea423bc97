// Bringing a tensor into row-major order within its own storage.
//
// Gaps are closed first. Runs of elements then go to their places along the permutation's cycles.
// To make the runs long, slabs are transposed through a small buffer before or after that.
#include "ops/permute_in_place.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/long_work.h"
#include "base/trace.h"
#include "kernels/copy.h"
#include "layout/axes.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

// Runs of this many bytes move at the speed of memory in any order.
constexpr int64_t kLongRun = 1024;

/// The last axis, if its stride is 1, leaves `axes` as the length of a run.
int64_t take_run(MergedAxes& axes) {
  std::vector<int64_t> strides;
  const bool dense = !axes.shape.empty() && axes.strides[0].back() == 1;
  return axes.take(dense ? axes.shape.size() - 1 : -1, strides);
}

/// Moves the elements to the start of `data`, in the order in which they lie. Returns their layout.
Layout close_gaps(std::byte* data, const Layout& layout, int64_t size) {
  const Dims order = layout.axis_order();
  const auto mirrored = [&](Layout other) {
    for (int axis = 0; axis < layout.rank(); ++axis) {
      const int64_t length = layout.shape[axis];
      if (layout.strides[axis] < 0) other = other.sliced(axis, length - 1, length, -1);
    }
    return other;
  };
  const Layout rising = mirrored(layout);
  MergedAxes runs(std::span(&rising, 1), order);
  const int64_t run = take_run(runs);
  for (int64_t index = 0; index < runs.numel(); ++index) {
    int64_t offset = 0;
    runs.locate(index, &offset);
    offset += rising.offset;
    if (offset != index * run) {
      std::memmove(data + index * run * size, data + offset * size, run * size);
    }
  }
  return mirrored(Layout::dense(layout.shape, order));
}

/// Turns each [rows, columns] of `data` into [columns, rows], with the rows reversed if `mirrors`.
void transpose_slabs(std::byte* data, int64_t elements, int64_t rows, int64_t columns, bool mirrors,
                     int64_t size) {
  const int64_t slab = rows * columns * size;
  const Block buffer = allocate(slab);
  const Plane from{buffer.get() + (mirrors ? (rows - 1) * columns * size : 0), 1,
                   mirrors ? -columns : columns};
  // A band at a time stays in cache.
  const int64_t band = std::max<int64_t>(64, 4096 / rows);
  for (std::byte* at = data; at < data + elements * size; at += slab) {
    std::memcpy(buffer.get(), at, slab);
    for (int64_t first = 0; first < columns; first += band) {
      copy_plane(Plane{at, rows, 1}.from(first, 0, size), from.from(first, 0, size),
                 std::min(band, columns - first), rows, size);
    }
  }
}

/// `layout` with blocks of `axis` on a new last axis, which has a stride of 1.
Layout with_blocks(Layout layout, int axis, int64_t block) {
  layout.shape[axis] /= block;
  layout.strides[axis] *= block;
  layout.offset = 0;
  layout = layout.with_axis(layout.rank(), block, 1);
  layout.offset = -layout.extent().first;
  return layout;
}

/// The longest run for which a slab, with `others` elements to each, takes a sixteenth at most.
int64_t longest_block(const Layout& layout, int axis, int64_t others, int64_t size) {
  return std::clamp<int64_t>(layout.numel() / 16 / others, 1,
                             std::min(kLongRun / size, layout.shape[axis]));
}

int64_t largest_divisor(int64_t number, int64_t most) {
  while (number % most != 0) --most;
  return most;
}

void follow_cycles(std::byte* data, const Layout& dense, int64_t size) {
  MergedAxes runs(std::span(&dense, 1), iota(dense.rank()));
  const int64_t run = take_run(runs);
  const int64_t bytes = run * size;
  std::vector<bool> placed(runs.numel());
  std::array<std::byte, 4 * kLongRun> spare;
  const auto source_of = [&](int64_t index) {
    int64_t offset = 0;
    runs.locate(index, &offset);
    return (dense.offset + offset) / run;
  };
  for (int64_t first = 0; first < std::ssize(placed); ++first) {
    if (placed[first] || source_of(first) == first) continue;
    for (int64_t done = 0; done < bytes; done += count(spare)) {
      const int64_t part = std::min<int64_t>(count(spare), bytes - done);
      const auto address = [&](int64_t index) { return data + index * bytes + done; };
      std::memcpy(spare.data(), address(first), part);
      int64_t to = first;
      for (int64_t from = 0; (from = source_of(to)) != first; to = from) {
        std::memcpy(address(to), address(from), part);
        placed[from] = true;
      }
      std::memcpy(address(to), spare.data(), part);
    }
  }
}

void permute_dense(std::byte* data, const Layout& dense, int64_t size);

/// Sets the last `rest` positions of the last axis aside, so that the others divide into blocks.
void permute_all_but(int64_t rest, std::byte* data, const Layout& layout, int64_t size) {
  const int last = layout.rank() - 1;
  const int64_t length = layout.shape[last];
  const int64_t kept = length - rest;
  const int64_t rows = layout.numel() / length;
  const Block aside = allocate(rows * rest * size);
  const Layout ends = layout.sliced(last, kept, rest);
  const Kernel copy = copy_kernel(Layout::dense(ends.shape), ends, size);
  const Block scratch = allocate(copy.scratch_bytes);
  const std::array operands{aside.get(), data + ends.offset * size};
  for (int64_t task = 0; task < copy.tasks; ++task) {
    copy.run({operands.data(), scratch.get(), task});
  }

  permute_dense(data, close_gaps(data, layout.sliced(last, 0, kept), size), size);
  for (int64_t row = rows - 1; row >= 0; --row) {
    std::memmove(data + row * length * size, data + row * kept * size, kept * size);
    std::memcpy(data + (row * length + kept) * size, aside.get() + row * rest * size, rest * size);
  }
}

void permute_dense(std::byte* data, const Layout& dense, int64_t size) {
  const MergedAxes merged(std::span(&dense, 1), iota(dense.rank()));
  Layout layout{merged.shape, merged.strides[0], dense.offset};
  const int last = layout.rank() - 1;
  if (last < 0 || layout.rank() == kMaxRank || layout.strides[last] == 1) {
    return follow_cycles(data, layout, size);
  }
  // Runs can come from the last axis, which the result has innermost, or from the source's.
  const int64_t length = layout.shape[last];
  const int64_t inner = std::abs(layout.strides[last]);
  const int64_t longest = longest_block(layout, last, inner, size);
  const int64_t late = largest_divisor(length, longest);
  const auto first =
      static_cast<int>(std::ranges::find(layout.strides, 1) - layout.strides.begin());
  const int64_t inside = first < last ? product(layout.shape.slice(first + 1, last + 1)) : 1;
  const int64_t early = first < last ? largest_divisor(layout.shape[first],
                                                       longest_block(layout, first, inside, size))
                                     : 1;

  // With these bounds, what is set aside, a slab and the marks stay within an eighth together.
  const int64_t uneven = std::min(longest / 2, length / 32);
  if (uneven > 4 * std::max(early, late)) {
    return permute_all_but(length % uneven, data, layout, size);
  }
  if (early > late) {
    follow_cycles(data, with_blocks(layout, first, early), size);
    return transpose_slabs(data, layout.numel(), inside, early, false, size);
  }
  if (late > 1) {
    transpose_slabs(data, layout.numel(), late, inner, layout.strides[last] < 0, size);
    for (int64_t& stride : layout.strides) stride *= std::abs(stride) < inner ? late : 1;
    layout = with_blocks(layout, last, late);
  }
  follow_cycles(data, layout, size);
}

}  // namespace

Tensor permute_in_place(const Tensor& x) {
  std::byte* const data = x.storage()->data();
  const int64_t size = size_of(x.dtype());
  const LongWork moving;
  const TracedCall call("reshape");
  run_kernel({.name = "permute",
              .algorithm = "in place",
              .operation = "reshape",
              .copy_cause = "a reshape reordered the elements within their own memory",
              .shapes = std::array{x.shape(), x.shape()},
              .compute = x.dtype(),
              .bytes = 2 * x.numel() * size,
              .output_bytes = x.numel() * size},
             [&](int64_t, int) { permute_dense(data, close_gaps(data, x.layout(), size), size); });
  return x.with_layout(Layout::dense(x.shape()));
}

}  // namespace tilecast

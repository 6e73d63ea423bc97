// Bringing a tensor into row-major order within its own storage.
//
// Gaps are closed first. Slabs are then transposed through a small buffer, so that runs of elements
// are in their final order. Last, those runs go to their places along the permutation's cycles.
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
    if (offset != index * run)
      std::memmove(data + index * run * size, data + offset * size, run * size);
  }
  return mirrored(Layout::dense(layout.shape, order));
}

/// Splits a block off the last axis and makes it the innermost, if a small buffer allows.
Layout form_runs(std::byte* data, const Layout& dense, int64_t size) {
  const MergedAxes merged(std::span(&dense, 1), iota(dense.rank()));
  Layout layout{merged.shape, merged.strides[0], dense.offset};
  if (layout.rank() == 0 || layout.rank() == kMaxRank || layout.strides.back() == 1) return layout;
  const int64_t length = layout.shape.back();
  const int64_t stride = layout.strides.back();
  const int64_t inner = std::abs(stride);
  // The buffer takes a sixteenth at most, and the marks of runs of two elements or more do too.
  int64_t block = std::min({kLongRun / size, length, layout.numel() / 16 / inner});
  while (block > 1 && length % block != 0) --block;
  if (block <= 1) return layout;

  const int64_t slab = block * inner * size;
  const Block buffer = allocate(slab);
  const Plane from{buffer.get() + (stride < 0 ? (block - 1) * inner * size : 0), 1, stride};
  for (std::byte* at = data; at < data + layout.numel() * size; at += slab) {
    std::memcpy(buffer.get(), at, slab);
    // A band of rows at a time stays in cache.
    constexpr int64_t kBand = 64;
    for (int64_t row = 0; row < inner; row += kBand) {
      copy_plane(Plane{at, block, 1}.from(row, 0, size), from.from(row, 0, size),
                 std::min(kBand, inner - row), block, size);
    }
  }
  for (int64_t& other : layout.strides) other *= std::abs(other) < inner ? block : 1;
  layout.shape.back() /= block;
  layout.strides.back() *= block;
  layout.offset = 0;
  layout = layout.with_axis(layout.rank(), block, 1);
  layout.offset = -layout.extent().first;
  return layout;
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

}  // namespace

Tensor permute_in_place(const Tensor& x) {
  std::byte* const data = x.storage()->data();
  const int64_t size = size_of(x.dtype());
  const LongWork moving;
  const auto permute = [&](int64_t /*task*/, int /*worker*/) {
    follow_cycles(data, form_runs(data, close_gaps(data, x.layout(), size), size), size);
  };
  const TracedCall call("reshape");
  run_kernel({.name = "permute",
              .algorithm = "in place",
              .operation = "reshape",
              .copy_cause = "a reshape reordered the elements within their own memory",
              .shapes = std::array{x.shape(), x.shape()},
              .compute = x.dtype(),
              .bytes = 2 * x.numel() * size,
              .output_bytes = x.numel() * size},
             permute);
  return x.with_layout(Layout::dense(x.shape()));
}

}  // namespace tilecast

// NumPy's subscripts: a view for the plain entries, then a gather or a scatter for the tensors.
#include <tilecast/creation.h>
#include <tilecast/elementwise.h>
#include <tilecast/subscript.h>

#include <algorithm>
#include <array>

#include "base/long_work.h"
#include "kernels/kernel.h"
#include "layout/axes.h"
#include "ops/eager.h"
#include "ops/indexing.h"
#include "ops/schedule.h"
#include "tensor/storage.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace tilecast {
namespace {

using Kind = Index::Kind;

bool is_mask(const Tensor& x) { return x.dtype() == DType::boolean; }

/// A tensor of a subscript, and the first axis of the view that it picks from.
struct Pick {
  int axis;
  Tensor by;
};

/// What is left to do after the view.
struct Picks {
  std::vector<Pick> list;
  int place = -1;  ///< Where the axes of the indices go among the others.
};

/// How many axes of `x` no entry names.
int spare_axes(const Tensor& x, std::span<const Index> subscript) {
  int named = 0;
  int ellipses = 0;
  for (const Index& entry : subscript) {
    if (entry.kind == Kind::ellipsis) ++ellipses;
    if (entry.kind == Kind::integer || entry.kind == Kind::slice) ++named;
    if (entry.kind == Kind::tensor) named += is_mask(*entry.tensor) ? entry.tensor->dim() : 1;
  }
  if (ellipses > 1) fail(ErrorKind::index, "a subscript may have only one ellipsis");
  if (named > x.dim()) {
    fail(ErrorKind::index, "{} axes are indexed, but shape {} has {}", named, x.shape(), x.dim());
  }
  return x.dim() - named;
}

void append_slice(Layout& layout, const Index& slice, int64_t size, int64_t stride) {
  const int64_t step = slice.step;
  check(step != 0, "the step of a slice may not be 0");
  const int64_t before = step < 0 ? -1 : 0;
  const auto place = [&](int64_t bound) {
    return std::clamp(bound < 0 ? bound + size : bound, before, size + before);
  };
  const int64_t start = place(slice.start);
  const int64_t distance = place(slice.stop) - start;
  const bool is_empty = step < 0 ? distance >= 0 : distance <= 0;
  const int64_t length = is_empty    ? 0
                         : step == 1 ? distance
                                     : (distance + (step < 0 ? 1 : -1)) / step + 1;
  if (length > 0) layout.offset += start * stride;
  append_axis(layout, length, length > 1 ? stride * step : stride);
}

/// The axes that a tensor of the subscript picks from, if it starts at `axis`.
int axes_taken(const Tensor& x, int axis, const Tensor& by) {
  if (is_floating(by.dtype())) {
    fail(ErrorKind::index, "indices must be integers or bools, but are {}", by.dtype());
  }
  if (is_mask(by) && by.shape() != x.shape().slice(axis, axis + by.dim())) {
    fail(ErrorKind::index, "a mask of shape {} does not fit shape {} from axis {} on", by.shape(),
         x.shape(), axis);
  }
  return is_mask(by) ? by.dim() : 1;
}

/// Applies the plain entries, and lists the others.
Tensor view_of(const Tensor& x, std::span<const Index> subscript, Picks& picks) {
  int spare = spare_axes(x, subscript);
  Layout layout{.offset = x.storage_offset()};
  int axis = 0;
  const auto keep = [&](int axes) {
    for (; axes > 0; --axes, ++axis) append_axis(layout, x.shape()[axis], x.strides()[axis]);
  };
  bool was_picking = false;
  for (const Index& entry : subscript) {
    // As in NumPy, integers and tensors stay in place if they are neighbours, and else go first.
    const bool picking = entry.kind == Kind::integer || entry.kind == Kind::tensor;
    if (picking && !was_picking) picks.place = picks.place < 0 ? layout.rank() : 0;
    was_picking = picking;
    if (entry.kind == Kind::integer) {
      layout.offset += normalize_index(entry.start, x.shape()[axis], axis) * x.strides()[axis];
      ++axis;
    } else if (entry.kind == Kind::slice) {
      append_slice(layout, entry, x.shape()[axis], x.strides()[axis]);
      ++axis;
    } else if (entry.kind == Kind::new_axis) {
      append_axis(layout, 1, 0);
    } else if (entry.kind == Kind::ellipsis) {
      keep(std::exchange(spare, 0));
    } else {
      const Tensor& by = *entry.tensor;
      const int taken = axes_taken(x, axis, by);
      picks.list.push_back({layout.rank(), taken == 0 ? by.unsqueeze(0) : by});
      if (taken == 0) append_axis(layout, 1, 0);
      keep(taken);
    }
  }
  keep(spare);
  return x.with_layout(layout);
}

/// Turns each mask into integers: one list if its axes can be joined, and else one for each.
void replace_masks(Tensor& view, std::vector<Pick>& picks) {
  for (int i = count(picks) - 1; i >= 0; --i) {
    const auto [first, mask] = picks[i];
    if (!is_mask(mask)) continue;
    const Dims joined = view.shape().slice(0, first) + Dims{mask.numel()} +
                        view.shape().slice(first + mask.dim(), view.dim());
    const std::optional<Layout> flat = view.layout().reshaped(joined);
    if (flat) {
      view = view.with_layout(*flat);
      for (Pick& later : std::span(picks).subspan(i + 1)) later.axis -= mask.dim() - 1;
    }
    const Tensor positions = nonzero(flat ? mask.flatten() : mask);
    picks[i].by = positions.select(1, 0);
    for (int axis = 1; axis < positions.size(1); ++axis) {
      picks.insert(picks.begin() + i + axis, {first + axis, positions.select(1, axis)});
    }
  }
}

/// A gather or a scatter with the picked axes in front.
struct Tuples {
  Tensor table;
  Tensor indices;  ///< The last axis has one for each pick.
};

Tuples as_tuples(const Tensor& view, const std::vector<Pick>& picks) {
  Dims order;
  Shape shape;
  for (const auto& [axis, by] : picks) {
    order.push_back(axis);
    const std::optional<Shape> both = broadcast_shapes(shape, to_shape(by.shape()));
    if (!both) {
      fail(ErrorKind::index, "indices of shapes {} and {} do not broadcast", shape, by.shape());
    }
    shape = *both;
  }
  for (int axis = 0; axis < view.dim(); ++axis) {
    if (!order.contains(axis)) order.push_back(axis);
  }
  if (picks.size() == 1) return {view.permute(order), picks[0].by.unsqueeze(-1)};
  const Tensor indices = empty(numbers_of(shape) + Dims{count(picks)}, DType::int64, view.device());
  for (int i = 0; i < count(picks); ++i) indices.select(-1, i).copy_(picks[i].by);
  return {view.permute(order), indices};
}

/// The permutation that moves `axes` neighbouring axes from one place to another.
Dims moving(int rank, int axes, int from, int to) {
  Dims order = iota(rank);
  std::rotate(order.begin() + std::min(from, to), order.begin() + (from < to ? from + axes : from),
              order.begin() + std::max(from, to) + axes);
  return order;
}

void scatter_into(const Tensor& table, const Tensor& indices, const Tensor& updates) {
  const std::array inputs{&indices, &updates};
  EagerCall{"index_put", {}, inputs, &table}.run(
      [](Schedule& schedule, std::span<const Operand> x) {
        return schedule.call(InData<ScatterND>{}, {x[2], x[0], x[1]});
      });
}

/// `value` without the unit axes in front that `rank` has no room for.
Tensor trimmed(Tensor value, int rank) {
  while (value.dim() > rank && value.shape()[0] == 1) value = value.select(0, 0);
  return value;
}

}  // namespace

Tensor index(const Tensor& x, std::span<const Index> subscript) {
  Picks picks;
  Tensor view = view_of(x, subscript, picks);
  if (picks.list.empty()) return view;
  replace_masks(view, picks.list);
  if (picks.list.size() == 1) {
    const auto& [axis, by] = picks.list[0];
    Tensor result = evaluate(Gather{axis}, {view, by});
    if (axis == picks.place) return result;
    return result.permute(moving(result.dim(), by.dim(), axis, picks.place));
  }
  const auto [table, indices] = as_tuples(view, picks.list);
  const Tensor result = evaluate(GatherND{}, {table, indices});
  return result.permute(moving(result.dim(), indices.dim() - 1, 0, picks.place));
}

void index_put(const Tensor& x, std::span<const Index> subscript, TensorOrScalar value) {
  Picks picks;
  Tensor view = view_of(x, subscript, picks);
  if (picks.list.empty()) {
    value.tensor() != nullptr ? view.copy_(trimmed(*value.tensor(), view.dim()))
                              : view.fill_(value.scalar());
    return;
  }
  const Tensor given =
      value.tensor() != nullptr ? *value.tensor() : from_scalar(value.scalar(), x.dtype());
  if (picks.list.size() == 1 && is_mask(picks.list[0].by) && given.dim() == 0) {
    auto [axis, mask] = picks.list[0];
    while (axis + mask.dim() < view.dim()) mask = mask.unsqueeze(-1);
    where(mask, given.to(x.dtype()), view, view);
    return;
  }
  replace_masks(view, picks.list);
  const auto [table, indices] = as_tuples(view, picks.list);
  const int picked = indices.dim() - 1;
  const Dims shape =
      indices.shape().slice(0, picked) + table.shape().slice(count(picks.list), table.dim());
  const Dims order = moving(shape.size(), picked, 0, picks.place);
  const Tensor updates = trimmed(given, shape.size()).to(x.dtype()).expand(pick(shape, order));
  scatter_into(table, indices, updates.permute(inverse(order)));
}

Tensor nonzero(const Tensor& x) {
  const Tensor mask = x.to(DType::boolean).contiguous().cpu();
  const auto* const flags = static_cast<const std::uint8_t*>(mask.data_ptr());
  const int64_t size = mask.numel();
  const int rank = x.dim();
  std::optional<LongWork> scanning;
  if (size > kTaskBytes) scanning.emplace();
  int64_t found = 0;
#pragma omp simd reduction(+ : found)
  for (int64_t i = 0; i < size; ++i) found += flags[i] != 0 ? 1 : 0;
  // One spare row lets the scan write every position, and keep those that count, without a branch.
  const Tensor positions = empty({found + 1, rank}, DType::int64);
  auto* next = reinterpret_cast<int64_t*>(address_in_storage(positions));
  const int64_t width = rank > 0 ? x.shape().back() : 0;
  Dims outer = Dims::filled(std::max(rank - 1, 0), 0);
  for (int64_t start = 0; width > 0 && start < size; start += width) {
    int64_t* const first = next;
    for (int64_t i = 0; i < width; ++i) {
      next[rank - 1] = i;
      next += rank * static_cast<int64_t>(flags[start + i] != 0);
    }
    for (int axis = 0; axis < rank - 1; ++axis) {
      for (int64_t* row = first; row < next; row += rank) row[axis] = outer[axis];
    }
    for (int axis = rank - 2; axis >= 0 && ++outer[axis] == x.shape()[axis]; --axis) {
      outer[axis] = 0;
    }
  }
  return positions.narrow(0, 0, found).to(x.device());
}

}  // namespace tilecast

// Operators that read or write at indices.
#include "ops/indexing.h"

#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/backend.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// `x` with each broadcast axis cut to one element, but for the last `kept`.
Operand distinct(Operand x, int kept = 0) {
  for (int axis = 0; axis < x.rank() - kept; ++axis) {
    if (x.layout.strides[axis] == 0) x.layout.shape[axis] = std::min<int64_t>(x.shape()[axis], 1);
  }
  return x;
}

Operand broadcast(const Operand& x, const Dims& shape) {
  return x.with(x.layout.broadcast_to(shape));
}

/// Indices as the kernels read them. Those that are broadcast stay so.
Operand widened(Schedule& schedule, const Operand& indices) {
  return broadcast(schedule.cast(distinct(indices), DType::int64), indices.shape());
}

IndexedAxis indexed_axis(const Operand& table, int64_t axis, const Operand& indices, bool wraps) {
  // An unsigned index that looks negative as int64 is far out of range.
  return {table.shape()[axis], table.layout.strides[axis], axis,
          wraps && info(indices.dtype).kind == 'i'};
}

/// Offsets in `table` for `indices`, whose last axis picks from the axes from `first` on.
Operand resolve(Schedule& schedule, const Operand& table, const Operand& indices, int64_t first,
                bool wraps = true) {
  std::vector<IndexedAxis> axes(indices.shape().back());
  for (int i = 0; i < count(axes); ++i) axes[i] = indexed_axis(table, first + i, indices, wraps);
  const int rank = indices.rank() - 1;
  const Operand tuples = schedule.contiguous(widened(schedule, distinct(indices, 1)));
  const Operand offsets =
      schedule.temporary(DType::int64, Layout::dense(tuples.shape().slice(0, rank)));
  schedule.launch(schedule.backend().offsets(offsets.layout.numel(), axes), {offsets, tuples});
  return broadcast(offsets, indices.shape().slice(0, rank));
}

/// Where each element of a result lies in a table: at its place in `table`, moved on by the index
/// at its place in `indices`.
struct Places {
  Operand table;
  Operand indices;
};

/// The table's `indexed` axes from `first` on give way to those of the indices. The first `shared`
/// axes of the indices are the table's own.
Places places_of_slices(const Operand& table, Operand indices, int64_t first, int64_t indexed,
                        int64_t shared) {
  Layout spread = table.layout;
  for (int64_t i = 0; i < indexed; ++i) spread = spread.selected(first, 0);
  for (int64_t i = shared; i < indices.rank(); ++i) {
    spread = spread.with_axis(first + i - shared, indices.shape()[i]);
  }
  for (int64_t i = shared; i < first; ++i) indices.layout = indices.layout.with_axis(0);
  while (indices.rank() < spread.rank()) indices.layout = indices.layout.with_axis(indices.rank());
  return {table.with(spread), broadcast(indices, spread.shape)};
}

Places places_of_tuples(Schedule& schedule, const Operand& table, const Operand& tuples,
                        int64_t batch_axes, bool wraps = true) {
  return places_of_slices(table, resolve(schedule, table, tuples, batch_axes, wraps), batch_axes,
                          tuples.shape().back(), batch_axes);
}

Places places_of_elements(const Operand& table, const Operand& indices, int axis) {
  Layout spread{indices.shape(), table.layout.strides, table.layout.offset};
  spread.strides[axis] = 0;
  return {table.with(spread), indices};
}

Lookup lookup_of(const Call& call, const Operand& plain, const Places& places,
                 const IndexedAxis& axis) {
  const auto [low, high] = call[0].layout.extent();
  return {plain.layout, places.table.layout, places.indices.layout, axis, high - low};
}

Operand gather(Call& call, const Places& places, const IndexedAxis& axis) {
  const Operand out = call.allocate(call.wish_or(iota(places.table.rank())));
  call.schedule.launch(
      call.schedule.backend().gather(lookup_of(call, out, places, axis), size_of(out.dtype)),
      {out, places.table, places.indices});
  return out;
}

void scatter(Call& call, const Places& places, const IndexedAxis& axis, Update update) {
  call.schedule.launch(
      call.schedule.backend().scatter(update, call.dtype(0), lookup_of(call, call[2], places, axis),
                                      call.schedule.threads()),
      {places.table, call[2], places.indices});
}

Shape shape_of_elements(const Inference& in, int64_t axis) {
  in.expect_integers(1);
  const int along = normalize_axis(axis, in.rank(0));
  bool fits = in.rank(1) == in.rank(0);
  for (int a = 0; fits && a < in.rank(0); ++a) {
    fits = a == along || !below(in.shape(0)[a], in.shape(1)[a]);
  }
  if (!fits) {
    fail(ErrorKind::value, "the indices {} do not fit {}", in.describe(1), in.describe(0));
  }
  return in.shape(1);
}

Shape shape_of_slices(const Inference& in, int64_t batch_axes) {
  in.expect_integers(1);
  const Shape& table = in.shape(0);
  const Shape& indices = in.shape(1);
  bool fits = 0 <= batch_axes && batch_axes < std::min(indices.size(), table.size());
  if (fits && !indices.back().known()) throw Undecided();
  fits = fits && indices.back().value() <= table.size() - batch_axes;
  for (int a = 0; fits && a < batch_axes; ++a) fits = !differ(table[a], indices[a]);
  if (!fits) {
    fail(ErrorKind::value, "the indices {} do not fit {} with {} batch axes", in.describe(1),
         in.describe(0), batch_axes);
  }
  return indices.slice(0, indices.size() - 1) +
         table.slice(batch_axes + indices.back().value(), table.size());
}

void infer_scatter(Inference& in, const Shape& updates) {
  in.expect_same_dtype(2, 3);
  if (!may_be_equal(updates, in.shape(2))) {
    fail(ErrorKind::value, "the updates {} must have shape {}", in.describe(2), updates);
  }
  in.set_shape(in.shape(0));
}

}  // namespace

void Gather::infer(Inference& in) const {
  in.expect_integers(1);
  const Shape& table = in.shape(0);
  const int along = normalize_axis(axis, table.size());
  in.set_shape(table.slice(0, along) + in.shape(1) + table.slice(along + 1, table.size()));
}

Operand Gather::prepare(Call& call) const {
  const int along = normalize_axis(axis, call.rank(0));
  const IndexedAxis indexed = indexed_axis(call[0], along, call[1], wraps);
  if (const Tensor known = call.schedule.value(call[1]); known.defined() && known.numel() == 1) {
    const int64_t index = indexed.position(to_integers(known)[0]);
    return call.schedule.reshape(call[0].with(call[0].layout.selected(along, index)),
                                 call.result_shape());
  }
  return gather(call, places_of_slices(call[0], widened(call.schedule, call[1]), along, 1, 0),
                indexed);
}

void GatherElements::infer(Inference& in) const { in.set_shape(shape_of_elements(in, axis)); }

Operand GatherElements::prepare(Call& call) const {
  const int along = normalize_axis(axis, call.rank(0));
  return gather(call, places_of_elements(call[0], widened(call.schedule, call[1]), along),
                indexed_axis(call[0], along, call[1], wraps));
}

void GatherND::infer(Inference& in) const { in.set_shape(shape_of_slices(in, batch_axes)); }

Operand GatherND::prepare(Call& call) const {
  return gather(call, places_of_tuples(call.schedule, call[0], call[1], batch_axes, wraps),
                kOffsets);
}

void Take::infer(Inference& in) {
  in.expect_integers(1);
  in.set_shape(in.shape(1));
}

Operand Take::prepare(Call& call) {
  Schedule& schedule = call.schedule;
  const Layout& table = call[0].layout;
  const std::optional<Layout> flat = table.reshaped({table.numel()});
  const IndexedAxis all =
      indexed_axis(call[0].with(flat.value_or(Layout::dense({table.numel()}))), 0, call[1], true);
  const Operand first = call[0].with(Layout{{}, {}, table.offset}.broadcast_to(call[1].shape()));
  const Operand indices = widened(schedule, call[1]);
  if (flat) return gather(call, {first, indices}, all);
  const Operand offsets = schedule.temporary(DType::int64, Layout::dense(indices.shape()));
  schedule.launch(schedule.backend().unravel(offsets.layout.numel(), all, table),
                  {offsets, schedule.contiguous(indices)});
  return gather(call, {first, offsets}, kOffsets);
}

void ScatterElements::infer(Inference& in) const { infer_scatter(in, shape_of_elements(in, axis)); }

Operand ScatterElements::prepare(Call& call) const {
  const Operand out = call.schedule.call(Copy{}, {call[0]});
  const int along = normalize_axis(axis, out.rank());
  scatter(call, places_of_elements(out, widened(call.schedule, call[1]), along),
          indexed_axis(out, along, call[1], wraps), update);
  return out;
}

Operand ScatterElements::prepare_in_place(Call& call) const {
  const Operand& table = call[0];
  const int along = normalize_axis(axis, table.rank());
  const Operand tuples = call[1].with(call[1].layout.with_axis(call.rank(1)));
  const Operand offsets = resolve(call.schedule, table, tuples, along, wraps);
  scatter(call, places_of_elements(table, offsets, along), kOffsets, update);
  return table;
}

void ScatterND::infer(Inference& in) { infer_scatter(in, shape_of_slices(in, 0)); }

Operand ScatterND::prepare(Call& call) const {
  const Operand out = call.schedule.call(Copy{}, {call[0]});
  scatter(call, places_of_tuples(call.schedule, out, call[1], 0), kOffsets, update);
  return out;
}

Operand ScatterND::prepare_in_place(Call& call) const {
  scatter(call, places_of_tuples(call.schedule, call[0], call[1], 0), kOffsets, update);
  return call[0];
}

}  // namespace tilecast

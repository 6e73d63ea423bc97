// Operators that read or write at indices.
#include "ops/indexing.h"

#include "kernels/indexing.h"
#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Where each element of a result lies in a table: at its place in `table`, moved on by the offset
/// at its place in `offsets`.
struct Places {
  Operand table;
  Operand offsets;
};

/// Offsets in `table` for `indices`, whose last axis picks from the axes from `first` on.
Operand resolve(Schedule& schedule, const Operand& table, const Operand& indices, int64_t first) {
  const int64_t last = first + indices.shape().back();
  const Layout axes{table.shape().slice(first, last), table.layout.strides.slice(first, last)};
  const Operand tuples = schedule.contiguous(schedule.cast(indices, DType::int64));
  const Operand offsets =
      schedule.temporary(DType::int64, Layout::dense(indices.shape().slice(0, indices.rank() - 1)));
  schedule.launch(offsets_kernel(offsets.layout.numel(), axes, first), {offsets, tuples});
  return offsets;
}

Operand as_tuples(const Operand& indices) {
  return indices.with(indices.layout.with_axis(indices.rank()));
}

/// The table's axes from `first` on are indexed, and those of the indices take their place. The
/// first `shared` axes of the indices are the table's own.
Places places_of_slices(Schedule& schedule, const Operand& table, const Operand& tuples,
                        int64_t first, int64_t shared) {
  Operand offsets = resolve(schedule, table, tuples, first);
  Layout spread = table.layout;
  for (int64_t i = 0; i < tuples.shape().back(); ++i) spread = spread.selected(first, 0);
  for (int64_t i = shared; i < offsets.rank(); ++i) {
    spread = spread.with_axis(first + i - shared, offsets.shape()[i]);
  }
  for (int64_t i = shared; i < first; ++i) offsets.layout = offsets.layout.with_axis(0);
  while (offsets.rank() < spread.rank()) offsets.layout = offsets.layout.with_axis(offsets.rank());
  return {table.with(spread), offsets.with(offsets.layout.broadcast_to(spread.shape))};
}

Places places_of_elements(Schedule& schedule, const Operand& table, const Operand& indices,
                          int64_t axis) {
  const int along = normalize_axis(axis, table.rank());
  Layout spread{indices.shape(), table.layout.strides, table.layout.offset};
  spread.strides[along] = 0;
  return {table.with(spread), resolve(schedule, table, as_tuples(indices), along)};
}

Operand gather(Call& call, const Places& places) {
  const Operand out = call.allocate(iota(places.table.rank()));
  call.schedule.launch(
      gather_kernel(out.layout, places.table.layout, places.offsets.layout, size_of(out.dtype)),
      {out, places.table, places.offsets});
  return out;
}

void scatter(Schedule& schedule, const Places& places, const Operand& updates) {
  schedule.launch(scatter_kernel(places.table.layout, updates.layout, places.offsets.layout,
                                 size_of(updates.dtype)),
                  {places.table, updates, places.offsets});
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
  if (const Tensor known = call.schedule.value(call[1]); known.defined() && known.numel() == 1) {
    const int64_t index = normalize_index(to_integers(known)[0], call[0].shape()[along], along);
    return call.schedule.reshape(call[0].with(call[0].layout.selected(along, index)),
                                 call.result_shape());
  }
  return gather(call, places_of_slices(call.schedule, call[0], as_tuples(call[1]), along, 0));
}

void GatherElements::infer(Inference& in) const { in.set_shape(shape_of_elements(in, axis)); }

Operand GatherElements::prepare(Call& call) const {
  return gather(call, places_of_elements(call.schedule, call[0], call[1], axis));
}

void GatherND::infer(Inference& in) const { in.set_shape(shape_of_slices(in, batch_axes)); }

Operand GatherND::prepare(Call& call) const {
  return gather(call, places_of_slices(call.schedule, call[0], call[1], batch_axes, batch_axes));
}

void ScatterElements::infer(Inference& in) const { infer_scatter(in, shape_of_elements(in, axis)); }

Operand ScatterElements::prepare(Call& call) const {
  const Operand out = call.schedule.call(Copy{}, {call[0]});
  scatter(call.schedule, places_of_elements(call.schedule, out, call[1], axis), call[2]);
  return out;
}

void ScatterND::infer(Inference& in) { infer_scatter(in, shape_of_slices(in, 0)); }

Operand ScatterND::prepare(Call& call) {
  const Operand out = call.schedule.call(Copy{}, {call[0]});
  scatter(call.schedule, places_of_slices(call.schedule, out, call[1], 0, 0), call[2]);
  return out;
}

}  // namespace tilecast

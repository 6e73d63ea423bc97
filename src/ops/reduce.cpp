// Operators that combine the elements along axes.
#include "ops/reduce.h"

#include <algorithm>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "layout/axes.h"
#include "ops/backend.h"

namespace tilecast {
namespace {

/// One stage: shortens `axis` by a stretch. `axis` takes in the others among `axes` that
/// continue it in memory, which are left with size 1. The elements count as `dtype`, if given.
Operand reduce_stage(Schedule& schedule, Reduction reduction, Operand x, const Dims& axes,
                     int64_t axis, std::optional<DType> dtype = {}) {
  const DType counted = dtype.value_or(x.dtype);
  Layout& in = x.layout;
  for (bool grew = true; grew;) {
    grew = false;
    for (const int64_t other : axes) {
      if (other == axis || in.shape[other] == 1) continue;
      if (in.strides[other] != in.strides[axis] * in.shape[axis]) continue;
      in.shape[axis] *= std::exchange(in.shape[other], 1);
      grew = true;
    }
  }
  const Dims last = order_with_last(in.rank(), axis);
  Dims shape = in.shape;
  shape[axis] = std::max<int64_t>(1, ceil_div(shape[axis], reduction_stretch(in.permuted(last))));
  const Operand out =
      schedule.temporary(compute_dtype(counted), Layout::dense(shape, in.axis_order()));
  schedule.launch(
      reduce_kernel(reduction, x.dtype, counted, out.layout.permuted(last), in.permuted(last)),
      {out, x});
  return out;
}

/// The innermost of `axes` that is not yet reduced, or -1. An empty one goes first.
int64_t next_axis(const Layout& layout, const Dims& axes) {
  int64_t next = -1;
  for (const int64_t axis : layout.axis_order()) {
    if (!axes.contains(axis) || layout.shape[axis] == 1) continue;
    if (layout.shape[axis] == 0) return axis;
    next = axis;
  }
  return next;
}

}  // namespace

Dims Reduce::axes(const Inference& in) const {
  const Dims given = in.inputs() > 1 ? normalize_axes(in.integers(1), in.rank(0)) : Dims{};
  return given.empty() && empty_means_all ? iota(in.rank(0)) : given;
}

void Reduce::infer(Inference& in) const {
  const Dims reduced = axes(in);
  Shape shape;
  for (int axis = 0; axis < in.rank(0); ++axis) {
    if (!reduced.contains(axis)) {
      shape.push_back(in.shape(0)[axis]);
    } else if (keeps_axes) {
      shape.push_back(1);
    }
  }
  in.set_shape(shape);
}

Operand Reduce::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const DType dtype = call.result().dtype;
  const Dims reduced = axes(call);
  const int64_t first = next_axis(call[0].layout, reduced);
  Operand x = first >= 0 ? reduce_stage(schedule, reduction, call[0], reduced, first, dtype)
                         : schedule.cast(schedule.cast(call[0], dtype), compute_dtype(dtype));
  for (int64_t axis = 0; (axis = next_axis(x.layout, reduced)) >= 0;) {
    x = reduce_stage(schedule, reduction, x, reduced, axis);
  }
  x = schedule.reshape(x, call.result_shape());
  if (!averages && x.dtype == dtype) return x;
  const int64_t elements = product(pick(call[0].shape(), reduced));
  return schedule.map(finished(Expr::input(0, x.dtype), dtype, elements), {x});
}

Expr Reduce::finished(Expr total, DType dtype, int64_t elements) const {
  if (averages) total = total / total.like(static_cast<double>(elements));
  // The identity of a maximum or minimum over nothing lies outside a narrow type.
  const bool extreme = reduction == Reduction::max || reduction == Reduction::min;
  if (extreme && !is_floating(dtype) && total.dtype() != dtype) total = saturate(total, dtype);
  return total.cast(dtype);
}

void ArgExtreme::infer(Inference& in) const {
  in.set_dtype(DType::int64);
  Shape shape = in.shape(0);
  const int along = normalize_axis(axis, shape.size());
  if (shape[along] == 0) fail(ErrorKind::value, "axis {} of {} is empty", along, in.describe(0));
  shape[along] = 1;
  if (!keeps_axis) shape.erase(along);
  in.set_shape(shape);
}

Operand ArgExtreme::prepare(Call& call) const {
  const Operand x = call.schedule.cast(call[0], compute_dtype(call.dtype(0)));
  const int along = normalize_axis(axis, x.rank());
  const Operand out = call.allocate(iota(call.result_shape().size()));
  const Layout places = keeps_axis ? out.layout : out.layout.with_axis(along);
  const Dims last = order_with_last(x.rank(), along);
  // Finding the extreme vectorises and splits among threads. Only its stretch is then searched.
  const Operand extremes =
      reduce_stage(call.schedule, largest ? Reduction::max : Reduction::min, x, {along}, along);
  call.schedule.launch(arg_extreme_kernel(x.dtype, places.permuted(last), x.layout.permuted(last),
                                          extremes.layout.permuted(last), largest, last_of_equals),
                       {out, x, extremes});
  return out;
}

void CumSum::infer(Inference& in) {
  in.set_shape(in.shape(0));
  if (in.elements(1).size() != 1) fail(ErrorKind::value, "{} must be one axis", in.describe(1));
}

Operand CumSum::prepare(Call& call) const {
  const Operand x = call.schedule.cast(call[0], compute_dtype(call.dtype(0)));
  const int along = normalize_axis(call.integers(1)[0], x.rank());
  const int64_t size = x.shape()[along];
  const Operand out =
      call.schedule.temporary(x.dtype, Layout::dense(x.shape(), x.layout.axis_order()));
  const auto walked = [&](const Operand& operand) {
    const Layout layout =
        reverse ? operand.layout.sliced(along, size - 1, size, -1) : operand.layout;
    return operand.with(layout.permuted(order_with_last(x.rank(), along)));
  };
  call.schedule.launch(call.schedule.backend().cumsum(running, x.dtype, walked(out).layout,
                                                      walked(x).layout, exclusive),
                       {walked(out), walked(x)});
  return call.schedule.cast(out, call.dtype(0));
}

}  // namespace tilecast

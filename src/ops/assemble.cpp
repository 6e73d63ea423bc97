// Operators that build a new tensor from copies of their inputs, or from positions.
#include "ops/assemble.h"

#include <algorithm>
#include <cmath>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "ops/backend.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

struct Margins {
  Shape before;
  Shape after;
};

Margins read_margins(const Inference& in) {
  const int rank = in.rank(0);
  const std::vector<Dim> amounts = in.elements(1);
  const Dims axes = in.inputs() > 3 ? normalize_axes(in.integers(3), rank) : iota(rank);
  check(count(amounts) == 2 * axes.size(), "there are {} pads, but {} axes need {}", amounts.size(),
        axes.size(), 2 * axes.size());
  Margins margins{Shape::filled(rank, 0), Shape::filled(rank, 0)};
  for (int i = 0; i < axes.size(); ++i) {
    margins.before[axes[i]] = amounts[i];
    margins.after[axes[i]] = amounts[axes.size() + i];
  }
  return margins;
}

/// The position inside an axis of `size` that `position` outside it repeats.
int64_t repeated_position(Pad::Mode mode, int64_t position, int64_t size) {
  if (mode == Pad::Mode::edge || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == Pad::Mode::wrap ? size : 2 * (size - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

/// `x` with `value` around it. The amounts, one for each axis, are not negative.
Operand pad_with(Schedule& schedule, const Operand& x, const Dims& before, const Dims& after,
                 const Operand& value) {
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] += before[axis] + after[axis];
  if (shape == x.shape()) return x;
  const Dims order = x.layout.axis_order();
  const Operand out = schedule.temporary(x.dtype, Layout::dense(shape, order));
  Layout inner = out.layout;
  for (const int64_t axis : order) {
    const int64_t end = before[axis] + x.shape()[axis];
    schedule.copy(out.with(inner.sliced(axis, 0, before[axis])), value);
    schedule.copy(out.with(inner.sliced(axis, end, after[axis])), value);
    inner = inner.sliced(axis, before[axis], x.shape()[axis]);
  }
  schedule.copy(out.with(inner), x);
  return out;
}

Operand pad_by_repeating(Schedule& schedule, Operand x, const Dims& before, const Dims& after,
                         Pad::Mode mode) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const int64_t size = x.shape()[axis];
    check(size > 0, "axis {} is empty, and can only be padded with a constant", axis);
    schedule.expect_table(before[axis] + size + after[axis]);
    std::vector<int64_t> positions;
    for (int64_t at = -before[axis]; at < size + after[axis]; ++at) {
      positions.push_back(repeated_position(mode, at, size));
    }
    // In the order of memory, whole runs are copied and the result keeps that order.
    const Dims order = x.layout.axis_order();
    x = schedule.call(Gather{inverse(order)[axis]}, {x.with(x.layout.permuted(order)),
                                                     schedule.constant(integer_list(positions))});
    x = x.with(x.layout.permuted(inverse(order)));
  }
  return x;
}

Dim float_range_size(const Inference& in) {
  std::array<double, 3> values{};
  for (int i = 0; i < 3; ++i) {
    if (!in.fact(i).constant.defined()) return in.unknown();
    values[i] = to_doubles(in.fact(i).constant)[0];
  }
  const auto [start, limit, step] = values;
  const double size = std::ceil((limit - start) / step);
  check(step != 0 && size < 0x1p58, "the range from {} to {} in steps of {} has no end", start,
        limit, step);
  return static_cast<int64_t>(std::max(size, 0.0));
}

Dim integer_range_size(const Inference& in) {
  const Dim span = in.elements(1)[0] - in.elements(0)[0];
  const Dim step = in.elements(2)[0];
  check(step != 0, "the step may not be 0");
  return max((span + (step - select(less(step, 0), -1, 1))) / step, 0);
}

}  // namespace

Operand Copy::prepare(Call& call) {
  const Operand out = call.allocate(iota(call.rank(0)));
  const bool strided = !call[0].layout.is_contiguous();
  call.schedule.copy(out, call[0], strided ? "a strided view was made contiguous" : "");
  return out;
}

void Concat::infer(Inference& in) const {
  in.expect_same_dtype(1, in.inputs());
  Shape shape = in.shape(0);
  const int along = normalize_axis(axis, shape.size());
  for (int i = 1; i < in.inputs(); ++i) {
    const Shape& piece = in.shape(i);
    bool fits = piece.size() == shape.size();
    for (int a = 0; fits && a < shape.size(); ++a) {
      fits = a == along || !differ(piece[a], shape[a]);
      shape[a] = a == along ? shape[a] + piece[a] : piece[a].known() ? piece[a] : shape[a];
    }
    if (!fits) {
      fail(ErrorKind::value, "{} and {} must agree on every axis but {}", in.describe(0),
           in.describe(i), along);
    }
  }
  in.set_shape(shape);
}

Operand Concat::prepare(Call& call) const {
  if (call.inputs() == 1) return call[0];
  const int along = normalize_axis(axis, call.rank(0));
  const Operand& largest = *std::ranges::max_element(
      call.operands, {}, [](const Operand& piece) { return piece.layout.numel(); });
  const Dims order = call.wish_or(largest.layout.axis_order());
  const std::optional<Operand> offered = call.offered(order);
  const Operand out = offered ? *offered : call.allocate(order);
  int64_t start = 0;
  for (const Operand& piece : call.operands) {
    const Operand place = out.with(out.layout.sliced(along, start, piece.shape()[along]));
    if (piece.buffer != place.buffer || piece.layout != place.layout) {
      call.schedule.copy(place, piece);
    }
    start += piece.shape()[along];
  }
  return out;
}

void Repeat::infer(Inference& in) {
  const Shape repeats = shape_from(in, 1);
  Shape shape = in.shape(0);
  if (repeats.size() != shape.size()) {
    fail(ErrorKind::value, "repeats {} do not fit {}", repeats, in.describe(0));
  }
  for (int axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * repeats[axis];
  in.set_shape(shape);
}

Operand Repeat::prepare(Call& call) {
  const std::vector<int64_t> repeats = call.integers(1);
  Layout spread = call[0].layout;
  for (int axis = spread.rank() - 1; axis >= 0; --axis) {
    if (repeats[axis] != 1) spread = spread.with_axis(axis, repeats[axis]);
  }
  return call.schedule.reshape(call[0].with(spread), call.result_shape());
}

void Pad::infer(Inference& in) {
  in.expect_same_dtype(2, 3);
  check(!differ(product(in.shape(2)), 1), "the padding value must be one element");
  const auto [before, after] = read_margins(in);
  Shape shape = in.shape(0);
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Dim size = shape[axis] + before[axis] + after[axis];
    if (below(size, 0)) {
      fail(ErrorKind::value, "pads {} and {} crop more than {} has", before, after, in.describe(0));
    }
    shape[axis] = size;
  }
  in.set_shape(shape);
}

Operand Pad::prepare(Call& call) const {
  const Margins margins = read_margins(call);
  Operand x = call[0];
  Dims before;
  Dims after;
  for (int axis = 0; axis < x.rank(); ++axis) {
    // The result is positions `first` up to `last` of the input, continued on both sides.
    const int64_t size = x.shape()[axis];
    const int64_t first = -margins.before[axis].value();
    const int64_t last = size + margins.after[axis].value();
    const int64_t start = std::clamp<int64_t>(first, 0, size);
    const int64_t kept = std::clamp<int64_t>(last, 0, size) - start;
    before.push_back(std::clamp<int64_t>(-first, 0, last - first));
    after.push_back(last - first - kept - before.back());
    x.layout = x.layout.sliced(axis, start, kept);
  }
  if (mode != Mode::constant) return pad_by_repeating(call.schedule, x, before, after, mode);
  return pad_with(call.schedule, x, before, after, call.schedule.reshape(call[2], {}));
}

void Arange::infer(Inference& in) {
  in.expect_same_dtype(1, 3);
  for (int i = 0; i < 3; ++i) {
    if (differ(product(in.shape(i)), 1)) {
      fail(ErrorKind::value, "{} must be a scalar", in.describe(i));
    }
  }
  in.set_shape({is_floating(in.dtype(0)) ? float_range_size(in) : integer_range_size(in)});
}

Operand Arange::prepare(Call& call) {
  Schedule& schedule = call.schedule;
  const DType dtype = call.dtype(0);
  const Operand positions = schedule.temporary(DType::int64, Layout::dense(call.result_shape()));
  schedule.launch(schedule.backend().iota(positions.layout.numel()), {positions});
  if (dtype == DType::int64 && call.integers(0)[0] == 0 && call.integers(2)[0] == 1) {
    return positions;
  }
  const DType wide = compute_dtype(dtype);
  const Expr value = Expr::input(1, dtype).cast(wide) +
                     Expr::input(0, DType::int64).cast(wide) * Expr::input(2, dtype).cast(wide);
  return schedule.map(value.cast(dtype),
                      {positions, schedule.reshape(call[0], {}), schedule.reshape(call[2], {})});
}

}  // namespace tilecast

// Operators that rescale each row by its own statistics.
#include "ops/normalize.h"

#include "expr/formulas.h"
#include "kernels/rows.h"
#include "layout/axes.h"
#include "ops/reduce.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Whether `factor` is the same for every row, where rows span the axes of `shape` from `first` on.
bool is_shared_by_rows(const Operand& factor, const Dims& shape, int first) {
  const int outer = factor.rank() - (shape.size() - first);
  return outer <= 0 || product(factor.shape().slice(0, outer)) == 1;
}

// The row kernels are for contiguous rows of float32. Other cases are put together from formulas.

Operand reduced(Schedule& schedule, Reduce how, const Operand& x, const Dims& axes) {
  how.keeps_axes = true;
  return schedule.call(how, {x, schedule.constant(integer_list(axes))});
}

Operand softmax_by_formula(Schedule& schedule, const Operand& x, int axis, bool logarithm) {
  const Expr shifted = Expr::input(0, x.dtype) - Expr::input(1, x.dtype);
  const Operand top = reduced(schedule, {Reduction::max}, x, {axis});
  const Operand powers = schedule.map(Expr::apply(Fn::exp, {shifted}), {x, top});
  const Operand sum = reduced(schedule, {Reduction::sum}, powers, {axis});
  if (!logarithm) {
    return schedule.map(Expr::input(0, x.dtype) / Expr::input(1, x.dtype), {powers, sum});
  }
  const Operand log_sum = schedule.map(Expr::apply(Fn::log, {Expr::input(0, x.dtype)}), {sum});
  return schedule.map(shifted - Expr::input(2, x.dtype), {x, top, log_sum});
}

Operand normalize_by_formula(Schedule& schedule, const Normalize& op, Operand x, int first) {
  const Dims axes = iota(x.rank()).slice(first, x.rank());
  const Expr a = Expr::input(0, x.dtype);
  const Expr b = Expr::input(1, x.dtype);
  if (op.centers) x = schedule.map(a - b, {x, reduced(schedule, {.averages = true}, x, axes)});
  const Operand variance = reduced(schedule, {.averages = true}, schedule.map(a * a, {x}), axes);
  const Operand spread = schedule.map(Expr::apply(Fn::sqrt, {a + op.epsilon}), {variance});
  return schedule.map(a / b, {x, spread});
}

}  // namespace

void Softmax::infer(Inference& in) const {
  in.expect_floats(0);
  normalize_axis(axis, in.rank(0));
  in.set_shape(in.shape(0));
}

Operand Softmax::prepare(Call& call) const {
  const int along = normalize_axis(axis, call.rank(0));
  const bool across = call[0].shape()[along] > 1 && call[0].layout.strides[along] != 1;
  if (call.dtype(0) == DType::float64 || across) {
    return softmax_by_formula(call.schedule, call[0], along, logarithm);
  }
  const Dims last = order_with_last(call.rank(0), along);
  const Operand x = call.schedule.contiguous_along(call[0], along);
  Dims order = x.layout.axis_order();
  order.erase(std::ranges::find(order, along) - order.begin());
  const Operand out = call.allocate(order + Dims{along});
  call.schedule.launch(
      softmax_kernel(out.layout.permuted(last), x.layout.permuted(last), logarithm), {out, x},
      InPlace{0});
  return out;
}

void Normalize::infer(Inference& in) const {
  in.expect_floats(0);
  in.expect_same_dtype(1, in.inputs());
  const int factors = in.inputs() - (adds ? 2 : 1);
  check(0 <= factors && factors <= 2, "{} inputs are too few or too many", in.inputs());
  check(!adds || in.rank(in.inputs() - 1) <= in.rank(0),
        "the residual may not have more axes than the data");
  normalize_axis(axis, in.rank(0));
  in.set_broadcast_shape(in.shape(0), 1);
}

Operand Normalize::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Dims& shape = call[0].shape();
  const int first = normalize_axis(axis, shape.size());
  const DType dtype = call.dtype(0);
  if (dtype == DType::float64 && call.inputs() == 1) {
    return normalize_by_formula(schedule, *this, call[0], first);
  }
  const int factors_end = call.inputs() - (adds ? 1 : 0);
  bool fused = dtype == DType::float32 && call.result_shape() == shape;
  for (int i = 1; i < factors_end; ++i) fused = fused && is_shared_by_rows(call[i], shape, first);
  if (adds && (!fused || first != shape.size() - 1 || call[factors_end].rank() == 0 ||
               call[factors_end].shape().back() != shape.back())) {
    std::vector<Operand> inputs(call.operands.begin(), call.operands.end() - 1);
    inputs[0] = schedule.map(Expr::of_inputs(Fn::add, std::array{dtype, dtype}),
                             {call[0], call[factors_end]});
    return schedule.call(Normalize{axis, epsilon, centers}, inputs);
  }
  if (!fused) {
    const Operand plain = schedule.call(*this, {call[0]});
    const Expr scaled = Expr::input(0, dtype) * Expr::input(1, dtype);
    if (call.inputs() == 2) return schedule.map(scaled, {plain, call[1]});
    return schedule.map(scaled + Expr::input(2, dtype), {plain, call[1], call[2]});
  }

  const Dims rows = shape.slice(0, first) + Dims{product(shape.slice(first, shape.size()))};
  const Operand x = schedule.contiguous_along(schedule.reshape(call[0], rows), first);
  const Operand out = schedule.temporary(x.dtype, Layout::dense(rows, x.layout.axis_order()));
  std::vector<Operand> operands{out, x};
  for (int i = 1; i < factors_end; ++i) {
    Layout row = call[i].layout.broadcast_to(shape);
    for (int outer = 0; outer < first; ++outer) row = row.selected(0, 0);
    operands.push_back(schedule.contiguous(call[i].with(row)));
  }
  Normalization how{static_cast<float>(epsilon), centers, factors_end > 1, factors_end > 2};
  if (adds) {
    const Operand residual =
        schedule.contiguous_along(call[factors_end], call[factors_end].rank() - 1);
    how.residual = operands.emplace_back(residual.with(residual.layout.broadcast_to(shape))).layout;
  }
  schedule.launch(normalize_kernel(out.layout, x.layout, how), operands, InPlace{0});
  return schedule.reshape(out, shape);
}

}  // namespace tilecast

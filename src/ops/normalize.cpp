// Operators that rescale each row by its own statistics.
#include "ops/normalize.h"

#include "expr/formulas.h"
#include "kernels/rows.h"
#include "layout/axes.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

/// Whether `factor` is the same for every row, where rows span the axes of `shape` from `first` on.
bool is_shared_by_rows(const Operand& factor, const Dims& shape, int first) {
  const int outer = factor.rank() - (shape.size() - first);
  return outer <= 0 || product(factor.shape().slice(0, outer)) == 1;
}

}  // namespace

void Softmax::infer(Inference& in) const {
  in.expect_float32();
  normalize_axis(axis, in.rank(0));
  in.set_shape(in.shape(0));
}

Operand Softmax::prepare(Call& call) const {
  const int along = normalize_axis(axis, call.rank(0));
  const Dims last = order_with_last(call.rank(0), along);
  const Operand x = call.schedule.contiguous_along(call[0], along);
  const Operand out = call.allocate(x.layout.axis_order());
  call.schedule.launch(
      softmax_kernel(out.layout.permuted(last), x.layout.permuted(last), logarithm), {out, x},
      InPlace{0});
  return out;
}

void Normalize::infer(Inference& in) const {
  in.expect_float32();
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
  const int factors_end = call.inputs() - (adds ? 1 : 0);
  bool fused = call.result_shape() == shape;
  for (int i = 1; i < factors_end; ++i) fused = fused && is_shared_by_rows(call[i], shape, first);
  if (adds && !(fused && first == shape.size() - 1 && call[factors_end].rank() > 0 &&
                call[factors_end].shape().back() == shape.back())) {
    std::vector<Operand> inputs(call.operands.begin(), call.operands.end() - 1);
    inputs[0] = schedule.map(Expr::of_inputs(Fn::add, std::array{DType::float32, DType::float32}),
                             {call[0], call[factors_end]});
    return schedule.call(Normalize{axis, epsilon, centers}, inputs);
  }
  if (!fused) {
    const Operand plain = schedule.call(*this, {call[0]});
    const Expr scaled = Expr::input(0, DType::float32) * Expr::input(1, DType::float32);
    if (call.inputs() == 2) return schedule.map(scaled, {plain, call[1]});
    return schedule.map(scaled + Expr::input(2, DType::float32), {plain, call[1], call[2]});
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

// Reductions, softmax and norms on the GPU, each as a formula over lines.
#include <algorithm>
#include <limits>

#include "base/visit_dtype.h"
#include "cuda/kernels.h"
#include "cuda/operators.h"
#include "expr/formulas.h"

namespace tilecast::cuda {
namespace {

Expr total(int stage, DType dtype) { return Expr::input(FoldFormula::kFirstTotal + stage, dtype); }

Expr computed(int input, DType dtype) {
  return Expr::input(input, dtype).cast(compute_dtype(dtype));
}

/// The order that puts `axes` last.
Dims with_last(int rank, const Dims& axes) {
  Dims order;
  for (int axis = 0; axis < rank; ++axis) {
    if (!axes.contains(axis)) order.push_back(axis);
  }
  return order + axes;
}

/// `operands` are the output, with the rank of the first input, and inputs that broadcast to that.
Lines lines_along(const Dims& axes, const FoldFormula& formula, std::span<const Operand> operands) {
  const Dims& shape = operands[1].shape();
  Lines lines{.formula = formula, .inner = axes.size()};
  for (const Operand& x : operands) {
    const Layout layout = lines.layouts.empty() ? x.layout : x.layout.broadcast_to(shape);
    lines.layouts.push_back(layout.permuted(with_last(shape.size(), axes)));
    lines.dtypes.push_back(x.dtype);
  }
  return lines;
}

void launch_lines(Schedule& schedule, std::string_view name, const Dims& axes,
                  const FoldFormula& formula, const std::vector<Operand>& operands) {
  schedule.launch(lines_kernel(name, lines_along(axes, formula, operands)), operands, InPlace{0});
}

/// New memory for `x` with one element on each of `axes`.
Operand reduced_like(Schedule& schedule, const Operand& x, const Dims& axes, DType dtype) {
  Dims shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  return schedule.temporary(dtype, Layout::dense(shape, x.layout.axis_order()));
}

/// The first element of each line, from which the others are measured: then a large common offset
/// costs the mean no precision.
Operand first_of_lines(const Operand& x, const Dims& shape, const Dims& axes) {
  Layout layout = x.layout.broadcast_to(shape);
  for (const int64_t axis : axes) layout.strides[axis] = 0;
  return x.with(layout);
}

/// Adds the stages for the variance of `centred`, and gives 1 / sqrt(that + epsilon).
Expr inverse_spread(FoldFormula& formula, const Expr& centred, double epsilon) {
  formula.stages.push_back({centred * centred, Reduction::sum, true});
  const Expr variance = total(count(formula.stages) - 1, centred.dtype());
  return reciprocal(Expr::apply(Fn::sqrt, {variance + epsilon}));
}

}  // namespace

std::optional<Operand> prepare(const Reduce& op, Call& call) {
  Schedule& schedule = call.schedule;
  const Dims axes = op.axes(call);
  const int64_t elements = product(pick(call[0].shape(), axes));
  if (elements == 1) return std::nullopt;
  const DType dtype = call.result().dtype;
  const DType wide = compute_dtype(dtype);
  Operand x = call[0];
  FoldFormula formula{{{Expr::input(0, x.dtype).cast(dtype).cast(wide), op.reduction}},
                      total(0, wide)};
  const Operand out = reduced_like(schedule, x, axes, dtype);
  for (int64_t parts = 0; (parts = parts_of(lines_along(axes, formula, std::array{out, x}))) > 1;) {
    Dims shape = out.shape();
    shape[axes.back()] = parts;
    const Operand partial = schedule.temporary(wide, Layout::dense(shape, x.layout.axis_order()));
    Lines lines = lines_along(axes, formula, std::array{partial, x});
    lines.parts = parts;
    schedule.launch(lines_kernel("reduce", lines), {partial, x});
    x = partial;
    formula.stages[0].expr = Expr::input(0, wide);
  }
  formula.result = op.finished(formula.result, dtype, elements);
  launch_lines(schedule, "reduce", axes, formula, {out, x});
  return schedule.reshape(out, call.result_shape());
}

std::optional<Operand> prepare(const ArgExtreme& op, Call& call) {
  Schedule& schedule = call.schedule;
  const int along = normalize_axis(op.axis, call.rank(0));
  Operand places = schedule.temporary(DType::int64, Layout::dense({call[0].shape()[along]}));
  schedule.launch(iota_kernel(places.layout.numel()), {places});
  while (places.rank() < call.rank(0) - along) places.layout = places.layout.with_axis(1);
  const Expr x = computed(0, call.dtype(0));
  const Expr is_extreme = max(equal(x, total(0, x.dtype())), invert(equal(x, x)));
  const Expr none =
      Expr::integer(DType::int64, op.last_of_equals ? -1 : std::numeric_limits<int64_t>::max());
  const FoldFormula formula{{{x, op.largest ? Reduction::max : Reduction::min},
                             {select(is_extreme, Expr::input(1, DType::int64), none),
                              op.last_of_equals ? Reduction::max : Reduction::min}},
                            total(1, DType::int64)};
  const Operand out = reduced_like(schedule, call[0], {along}, DType::int64);
  launch_lines(schedule, "arg_extreme", {along}, formula, {out, call[0], places});
  return schedule.reshape(out, call.result_shape());
}

std::optional<Operand> prepare(const Softmax& op, Call& call) {
  const Expr x = computed(0, call.dtype(0));
  const Expr shifted = x - total(0, x.dtype());
  const Expr power = Expr::apply(Fn::exp, {shifted});
  const Expr sum = total(1, x.dtype());
  const Expr result =
      op.logarithm ? shifted - Expr::apply(Fn::log, {sum}) : power * reciprocal(sum);
  const Operand out = call.allocate(call[0].layout.axis_order());
  launch_lines(call.schedule, "softmax", {normalize_axis(op.axis, out.rank())},
               {{{x, Reduction::max}, {power}}, result.cast(out.dtype)}, {out, call[0]});
  return out;
}

std::optional<Operand> prepare(const Normalize& op, Call& call) {
  const Dims& shape = call[0].shape();
  if (call.result_shape() != shape) return std::nullopt;
  const Dims axes = iota(shape.size()).slice(normalize_axis(op.axis, shape.size()), shape.size());
  std::vector<Operand> operands{call.allocate(call[0].layout.axis_order())};
  const auto read = [&](const Operand& x) {
    operands.push_back(x);
    return computed(count(operands) - 2, x.dtype);
  };
  const auto data = [&](const auto& view) {
    const Expr x = read(view(call[0]));
    return op.adds ? x + read(view(call.operands.back())) : x;
  };
  FoldFormula formula;
  Expr x = data(std::identity());
  if (op.centers) {
    x = x - data([&](const Operand& whole) { return first_of_lines(whole, shape, axes); });
    formula.stages.push_back({x, Reduction::sum, true});
    x = x - total(0, x.dtype());
  }
  x = x * inverse_spread(formula, x, op.epsilon);
  const int factors = call.inputs() - (op.adds ? 2 : 1);
  if (factors > 0) x = x * read(call[1]);
  if (factors > 1) x = x + read(call[2]);
  formula.result = x.cast(call.dtype(0));
  launch_lines(call.schedule, "normalize", axes, formula, operands);
  return operands[0];
}

std::optional<Operand> prepare(const Moments& op, Call& call) {
  const Dims& shape = call[0].shape();
  const Dims axes = iota(shape.size()).slice(2, shape.size());
  const Operand out = call.allocate(iota(shape.size()));
  const auto launch_half = [&](int64_t half, const FoldFormula& formula) {
    launch_lines(call.schedule, "moments", axes, formula,
                 {out.with(out.layout.sliced(1, half * shape[1], shape[1])), call[0],
                  first_of_lines(call[0], shape, axes)});
  };
  const Expr first = Expr::input(1, DType::float32);
  const Expr x = Expr::input(0, DType::float32) - first;
  const Expr mean = total(0, DType::float32);
  FoldFormula formula{{{x, Reduction::sum, true}}, mean + first};
  launch_half(0, formula);
  formula.result = inverse_spread(formula, x - mean, op.epsilon);
  launch_half(1, formula);
  return out;
}

}  // namespace tilecast::cuda

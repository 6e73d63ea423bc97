// Reductions as eager calls. They read through deferred copies.
#include <tilecast/reductions.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "layout/axes.h"
#include "ops/eager.h"
#include "ops/reduce.h"
#include "ops/schedule.h"
#include "tensor/reading.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace tilecast {
namespace {

Dims reduced_axes(const Tensor& x, const Dims& axes) {
  const Dims named = normalize_axes(axes, nameable_axes(x));
  return named.empty() || x.dim() == 0 ? iota(x.dim()) : named;
}

using Reducer = FunctionRef<Operand(Schedule&, const Operand& x, const Operand& axes, DType dtype)>;

/// Runs `reducer`, which may leave unit axes, on the elements of `x`.
Tensor run_reduction(std::string_view name, const Tensor& x, const Dims& axes, DType dtype,
                     const ReduceOptions& options, Reducer reducer, double parameter = 0) {
  if (options.out.defined()) prepare_for_write(options.out);
  const Dims reduced = reduced_axes(x, axes);
  const Reading reading(x);
  Dims fine_axes;
  Dims shape;
  int64_t fine_bits = 0;
  for (int axis = 0; axis < x.dim(); ++axis) {
    const bool goes = reduced.contains(axis);
    if (goes) fine_axes = fine_axes + reading.axes_of(axis);
    if (!goes || options.keepdim) shape.push_back(goes ? 1 : x.shape()[axis]);
  }
  for (const int64_t axis : fine_axes) fine_bits |= int64_t{1} << axis;
  std::array<int64_t, 3 + kMaxRank> key{fine_bits, static_cast<int64_t>(dtype),
                                        std::bit_cast<int64_t>(parameter)};
  std::ranges::copy(shape, key.begin() + 3);
  const std::array inputs{&reading.fine};
  const EagerCall call{name, std::span(key).first(3 + shape.size()), inputs, &options.out};
  return call.run([&](Schedule& schedule, std::span<const Operand> operands) {
    const Operand listed = schedule.constant(integer_list(fine_axes));
    return schedule.reshape(schedule.cast(reducer(schedule, operands[0], listed, dtype), dtype),
                            shape);
  });
}

Tensor reduce(std::string_view name, const Reduce& op, const Tensor& x, const Dims& axes,
              DType dtype, const ReduceOptions& options) {
  return run_reduction(name, x, axes, dtype, options,
                       [&](Schedule& schedule, const Operand& in, const Operand& listed, DType to) {
                         return schedule.call(ReduceAs{op, to}, {in, listed});
                       });
}

DType dtype_of_sum(const Tensor& x, std::optional<DType> wanted) {
  const bool stays = is_floating(x.dtype()) || x.dtype() == DType::uint64;
  const DType dtype = wanted.value_or(stays ? x.dtype() : DType::int64);
  check(dtype != DType::boolean, "a sum or a product cannot be bool");
  return dtype;
}

DType dtype_of_mean(std::string_view name, const Tensor& x, const ReduceOptions& options) {
  const DType dtype = options.dtype.value_or(x.dtype());
  check(is_floating(dtype), "{} needs a floating-point dtype, but got {}", name, dtype);
  return dtype;
}

Tensor extreme(std::string_view name, Reduction reduction, const Tensor& x, const Dims& axes,
               const ReduceOptions& options) {
  for (const int64_t axis : reduced_axes(x, axes)) {
    check(x.shape()[axis] > 0, "{}: axis {} of shape {} is empty", name, axis, x.shape());
  }
  return reduce(name, {reduction}, x, axes, options.dtype.value_or(x.dtype()), options);
}

Tensor spread(std::string_view name, bool root, const Tensor& x, const Dims& axes,
              double correction, const ReduceOptions& options) {
  const auto reducer = [&](Schedule& schedule, const Operand& in, const Operand& listed, DType to) {
    const DType wide = compute_dtype(to);
    const Operand values = schedule.cast(in, wide);
    const Operand centre =
        schedule.call(Reduce{.keeps_axes = true, .averages = true}, {values, listed});
    const Expr deviation = Expr::input(0, wide) - Expr::input(1, wide);
    const Operand total =
        schedule.call(Reduce{}, {schedule.map(deviation * deviation, {values, centre}), listed});
    const auto samples = static_cast<double>(product(pick(x.shape(), reduced_axes(x, axes))));
    const Expr variance =
        Expr::input(0, wide) / deviation.like(std::max(samples - correction, 0.0));
    return schedule.map(root ? Expr::apply(Fn::sqrt, {variance}) : variance, {total});
  };
  return run_reduction(name, x, axes, dtype_of_mean(name, x, options), options, reducer,
                       correction);
}

Tensor arg_extreme(const Tensor& x, std::optional<int64_t> axis, bool keepdim, bool largest) {
  if (!axis || x.dim() == 0) {
    const Tensor place = evaluate(ArgExtreme{axis.value_or(0), largest}, {x.flatten()});
    return keepdim ? place.view(Dims::filled(x.dim(), 1)) : place;
  }
  const int along = normalize_axis(*axis, x.dim());
  const Reading reading(x);
  const Dims fine = reading.axes_of(along);
  if (fine.size() > 1) return evaluate(ArgExtreme{along, largest, keepdim}, {x});
  Dims shape = x.shape();
  shape[along] = 1;
  if (!keepdim) shape.erase(along);
  return evaluate(ArgExtreme{fine[0], largest}, {reading.fine}).reshape(shape);
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return reduce("sum", {}, x, axes, dtype_of_sum(x, options.dtype), options);
}

Tensor prod(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return reduce("prod", {Reduction::product}, x, axes, dtype_of_sum(x, options.dtype), options);
}

Tensor mean(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return reduce("mean", {.averages = true}, x, axes, dtype_of_mean("mean", x, options), options);
}

Tensor amax(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return extreme("amax", Reduction::max, x, axes, options);
}

Tensor amin(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return extreme("amin", Reduction::min, x, axes, options);
}

Tensor any(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return reduce("any", {Reduction::max}, x, axes, DType::boolean, options);
}

Tensor all(const Tensor& x, const Dims& axes, const ReduceOptions& options) {
  return reduce("all", {Reduction::min}, x, axes, DType::boolean, options);
}

Tensor var(const Tensor& x, const Dims& axes, double correction, const ReduceOptions& options) {
  return spread("var", false, x, axes, correction, options);
}

Tensor stddev(const Tensor& x, const Dims& axes, double correction, const ReduceOptions& options) {
  return spread("std", true, x, axes, correction, options);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdim) {
  return arg_extreme(x, axis, keepdim, true);
}

Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdim) {
  return arg_extreme(x, axis, keepdim, false);
}

Tensor cumsum(const Tensor& x, int64_t axis, std::optional<DType> dtype, const Tensor& out) {
  const int64_t along = normalize_axis(axis, nameable_axes(x));
  const DType to = dtype_of_sum(x, dtype);
  const std::array key{along, static_cast<int64_t>(to)};
  const std::array inputs{&x};
  const EagerCall call{"cumsum", key, inputs, &out};
  return call.run([&](Schedule& schedule, std::span<const Operand> operands) {
    const Operand values = schedule.cast(operands[0], to);
    if (x.dim() == 0) return values;
    return schedule.call(CumSum{}, {values, schedule.constant(integer_list({&along, 1}))});
  });
}

Tensor Tensor::sum(int64_t axis, bool keepdim) const {
  return tilecast::sum(*this, {axis}, {keepdim});
}

Tensor Tensor::mean(int64_t axis, bool keepdim) const {
  return tilecast::mean(*this, {axis}, {keepdim});
}

}  // namespace tilecast

// Element expressions as eager calls. They read through deferred copies, and write to any strides.
#include "ops/eager_map.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "layout/axes.h"
#include "layout/grouped.h"
#include "ops/elementwise.h"
#include "ops/schedule.h"
#include "tensor/promotion.h"
#include "tensor/reading.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

using Formula = FunctionRef<Expr(std::span<const Expr>)>;

/// Whether a division by zero could stop it midway.
bool may_fail(const Expr& expr) {
  return std::ranges::any_of(expr.code(), [](const Instruction& step) {
    return !is_floating(step.dtype) &&
           (step.fn == Fn::div || step.fn == Fn::mod || step.fn == Fn::fmod || step.fn == Fn::pow);
  });
}

void check_broadcasts_into(const Dims& shape, const Dims& out) {
  check(broadcast_shapes(to_shape(shape), to_shape(out)) == to_shape(out),
        "shape {} does not broadcast to the destination's shape {}", shape, out);
}

Operand map_to_new(Schedule& schedule, const Expr& expr, std::span<const Operand> inputs,
                   bool row_major) {
  const Dims wish = row_major ? iota(inputs[0].rank()) : Dims{};
  if (inputs.size() > 1 || expr.result().fn != Fn::input) {
    return schedule.call(Elementwise{expr}, inputs, wish);
  }
  const Layout& from = inputs[0].layout;
  const Operand out = schedule.temporary(
      expr.dtype(), Layout::dense(from.shape, row_major ? wish : from.axis_order()));
  schedule.copy(out, inputs[0]);
  return out;
}

void map_into(Schedule& schedule, const Expr& expr, std::span<const Operand> inputs,
              const Operand& out, bool in_place) {
  for (const Operand& input : inputs) check_broadcasts_into(input.shape(), out.shape());
  if (out.layout.numel() == 0) return;
  if (may_fail(expr) || schedule.keeps_journal()) {
    schedule.copy(out, schedule.call(Elementwise{expr}, inputs));
  } else if (expr.result().fn == Fn::input && !in_place) {
    schedule.copy(out, inputs[expr.result().payload]);
  } else {
    Elementwise{expr}.launch(schedule, out, inputs);
  }
}

Tensor run_directly(const EagerMap& map, Formula formula, bool row_major) {
  const std::array key{2 * map.key + (row_major ? 1 : 0),
                       reinterpret_cast<int64_t>(map.copy_cause.data())};
  const EagerCall call{map.name, key, map.inputs, &map.out, 0, map.in_place};
  return call.run([&](Schedule& schedule, std::span<const Operand> operands) {
    const std::span inputs = operands.first(map.inputs.size());
    std::vector<Expr> values;
    values.reserve(inputs.size());
    for (const Operand& input : inputs) values.push_back(Expr::input(count(values), input.dtype));
    const Expr expr = formula(values);
    if (!map.out.defined()) return map_to_new(schedule, expr, inputs, row_major);
    map_into(schedule, expr.cast(map.out.dtype()), inputs, operands.back(), map.in_place);
    for (Step& step : schedule.steps()) step.copy_cause = map.copy_cause;
    return operands.back();
  });
}

/// The shape of the result, or nothing if the operands do not agree.
std::optional<Dims> result_shape(const EagerMap& map) {
  std::optional<Shape> shape = to_shape(map.out.shape());
  for (const Tensor* input : map.inputs) {
    if (shape) shape = broadcast_shapes(*shape, to_shape(input->shape()));
  }
  if (!shape || (map.out.defined() && *shape != to_shape(map.out.shape()))) return std::nullopt;
  return numbers_of(*shape);
}

/// Splits the axes of all operands until the sources of the deferred ones can be read on them.
Tensor run_through(const EagerMap& map, Formula formula, const Dims& shape) {
  const Tensor* largest = *std::ranges::max_element(map.inputs, {}, &Tensor::numel);
  const Dims order = largest->layout().broadcast_to(shape).axis_order();
  const auto arranged = [&](const Tensor& x) { return x.expand(shape).permute(order); };
  Dims fine = pick(shape, order);
  std::vector<Reading> readings;
  readings.reserve(map.inputs.size());
  for (const Tensor* input : map.inputs) {
    Reading& reading = readings.emplace_back(arranged(*input));
    if (const std::optional<Dims> both = common_refinement(fine, reading.fine.shape())) {
      fine = *both;
    } else {
      reading.fine = arranged(*input);
    }
  }
  std::vector<const Tensor*> inputs;
  inputs.reserve(readings.size());
  for (Reading& reading : readings) inputs.push_back(&(reading.fine = reading.fine.view(fine)));
  const Tensor out = map.out.defined() ? arranged(map.out).view(fine) : Tensor();
  const Tensor result =
      run_directly({map.name, map.key, inputs, out, map.in_place, map.copy_cause}, formula, true);
  return out.defined() ? map.out : result.view(pick(shape, order)).permute(inverse(order));
}

/// The dtype that the operands meet in.
DType meeting_dtype(Promotion promotion, std::span<const TensorOrScalar> operands) {
  if (promotion == Promotion::logical) return DType::boolean;
  if (promotion == Promotion::selection) {
    check(operands[0].dtype() == DType::boolean, "the condition must be bool, but is {}",
          operands[0].dtype());
    return result_type(operands.subspan(1));
  }
  const DType dtype = result_type(operands);
  return promotion == Promotion::floating && !is_floating(dtype) ? DType::float32 : dtype;
}

}  // namespace

Tensor EagerMap::run(Formula formula) const {
  if (std::ranges::any_of(inputs, &Tensor::is_deferred)) {
    // An input may be a deferred copy of the very memory that is about to change.
    if (out.defined()) prepare_for_write(out);
    const std::optional<Dims> shape = result_shape(*this);
    if (shape && product(*shape) > 0) return run_through(*this, formula, *shape);
  }
  return run_directly(*this, formula, false);
}

Tensor copy_for_layout(const Tensor& source, const Tensor& out, std::string_view cause) {
  const std::array inputs{&source};
  const EagerMap map{"copy", 0, inputs, out, false, cause};
  return map.run([](std::span<const Expr> values) { return values[0]; });
}

Tensor ElementFunction::operator()(std::initializer_list<TensorOrScalar> operands,
                                   const Tensor& out) const {
  const DType met = meeting_dtype(promotion, operands);
  // An integer beyond the range of the other operand compares as an infinity does.
  const auto is_beyond = [&](const TensorOrScalar& x) {
    return promotion == Promotion::comparison && x.tensor() == nullptr && !fits(x.scalar(), met);
  };
  const DType dtype = std::ranges::any_of(operands, is_beyond) ? DType::float32 : met;
  // A 16-bit result is rounded once, and a scalar keeps the precision of float32.
  const bool widens = is_floating(dtype) && size_of(dtype) == 2 &&
                      (promotion == Promotion::common || promotion == Promotion::floating);
  const DType wide = widens ? DType::float32 : dtype;
  const auto is_condition = [&](int i) { return promotion == Promotion::selection && i == 0; };

  std::vector<Tensor> scalars;
  std::array<const Tensor*, 3> inputs{};
  int given = 0;
  for (const TensorOrScalar& operand : operands) {
    inputs[given] = operand.tensor();
    if (inputs[given] == nullptr) {
      scalars.reserve(inputs.size());
      const Scalar value = is_beyond(operand)
                               ? std::copysign(HUGE_VAL, operand.scalar().as<double>())
                               : operand.scalar();
      inputs[given] =
          &scalars.emplace_back(from_scalar(value, is_condition(given) ? DType::boolean : wide));
    }
    ++given;
  }
  const EagerMap map{name, static_cast<int64_t>(dtype), std::span(inputs).first(given), out};
  return map.run([&](std::span<const Expr> stored) {
    std::vector<Expr> values;
    values.reserve(stored.size());
    for (const Expr& x : stored) values.push_back(is_condition(count(values)) ? x : x.cast(wide));
    const Expr value = formula(values);
    const Expr result = value.dtype() == wide ? value.cast(dtype) : value;
    if (out.defined()) check_storable(result.dtype(), out.dtype());
    return result;
  });
}

}  // namespace tilecast

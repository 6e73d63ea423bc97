// Computes once the parts of attention's score that its heads or queries share.
#include "ops/attention_masks.h"

#include <algorithm>

#include "layout/axes.h"
#include "ops/elementwise.h"

namespace tilecast {
namespace {

// A larger mask is computed as it is needed, so that memory grows with the length alone.
constexpr int64_t kMostElements = 1 << 18;
// Fewer are not worth a kernel.
constexpr int64_t kFewestScores = 2048;

struct Part {
  Expr expr;
  std::optional<Shape> shape;  ///< None if it depends on the product, or is not shared.
};

Expr rebuild(const Instruction& step, std::span<const Expr> args) {
  if (step.fn == Fn::input) return Expr::input(static_cast<int>(step.payload), step.dtype);
  if (step.fn == Fn::cast) return args[0].cast(step.dtype);
  if (step.fn != Fn::constant) return Expr::apply(step.fn, args);
  return is_floating(step.dtype) ? Expr::constant(step.dtype, step.number())
                                 : Expr::integer(step.dtype, step.payload);
}

/// Moves the `operands` that `expr` reads to `read`, and numbers them from `first` on.
Expr renumber(const Expr& expr, std::span<const Operand> operands, std::vector<Operand>& read,
              int first) {
  return expr.rewrite([&](int index) -> std::optional<Expr> {
    const auto& [fn, dtype, args, payload] = expr.code()[index];
    if (fn != Fn::input || payload == 0) return std::nullopt;
    read.push_back(operands[payload - 1]);
    return Expr::input(first + count(read) - 1, dtype);
  });
}

}  // namespace

Expr hoist_shared_parts(const Expr& score, const Dims& scores, std::vector<Operand>& extras,
                        Schedule& schedule) {
  if (product(scores) < kFewestScores || scores[scores.size() - 2] == 1) return score;
  const int64_t most = std::min(kMostElements, product(scores) / 2);
  std::vector<Operand> operands = extras;
  const auto compute = [&](Part& part) {
    if (!part.shape || part.shape->empty() || part.expr.code().size() == 1) return;
    std::vector<Operand> read;
    const Expr expr = renumber(part.expr, operands, read, 0);
    operands.push_back(schedule.call(Elementwise{expr}, read, iota(part.shape->size())));
    part.expr = Expr::input(count(operands), expr.dtype());
  };
  std::vector<Part> parts;
  for (const Instruction& step : score.code()) {
    const std::span args = std::span(step.args).first(info(step.fn).arity);
    std::optional<Shape> shape = Shape{};
    if (step.fn == Fn::input && step.payload > 0)
      shape = to_shape(extras[step.payload - 1].shape());
    if (step.fn == Fn::input && step.payload == 0) shape.reset();
    for (const int arg : args) {
      shape =
          shape && parts[arg].shape ? broadcast_shapes(*shape, *parts[arg].shape) : std::nullopt;
    }
    if (shape && product(*shape).value() > most) shape.reset();
    std::vector<Expr> inputs;
    for (const int arg : args) {
      if (!shape) compute(parts[arg]);
      inputs.push_back(parts[arg].expr);
    }
    parts.push_back({rebuild(step, inputs), shape});
  }
  std::vector<Operand> read;
  Expr rest = renumber(parts.back().expr, operands, read, 1);
  if (count(read) > count(extras)) return score;
  extras = read;
  return rest;
}

}  // namespace tilecast

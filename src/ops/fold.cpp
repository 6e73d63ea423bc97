// Reductions along one axis, fused with the element work before, between and after them.
#include "ops/fold.h"

#include <algorithm>

#include "kernels/expr_program.h"
#include "ops/backend.h"
#include "ops/reduce.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// The shape of each stage's elements, and then of the result with the axis kept.
std::vector<Shape> shapes_of(const Fold& fold, const Inference& in) {
  std::vector<Shape> shapes;
  const auto shape_of = [&](const Expr& expr) {
    Shape shape;
    for (const auto& [fn, dtype, args, payload] : expr.code()) {
      if (fn != Fn::input) continue;
      const auto input = static_cast<int>(payload);
      const int stage = input - Fold::kFirstTotal;
      check(stage < count(shapes), "an expression reads stage {} before it has run", stage);
      check(dtype == (stage < 0 ? in.dtype(input) : fold.stages[stage].expr.dtype()),
            "input {} is not {}", input + 1, dtype);
      Shape read = stage < 0 ? in.shape(input) : shapes[stage];
      if (stage >= 0) read[normalize_axis(fold.axis, read.size())] = 1;
      const std::optional<Shape> both = broadcast_shapes(shape, read);
      check(both.has_value(), "shape {} does not broadcast against shape {}", read, shape);
      shape = *both;
    }
    return shape;
  };
  for (const Fold::Stage& stage : fold.stages) shapes.push_back(shape_of(stage.expr));
  shapes.push_back(shape_of(fold.result));
  return shapes;
}

Operand prepare_map(const Fold& fold, Call& call) {
  const Dims shape = call.result_shape();
  const Compacted code(fold.result);
  check(!code.reads.empty(), "an expression must read an input");
  std::vector<Operand> operands(1);
  for (const int input : code.reads) operands.push_back(call[input]);
  // A tiling and a compiler are the CPU's.
  if (call.schedule.device() != Device::cpu) {
    return call.schedule.call(Elementwise{code.expr}, std::span(operands).subspan(1));
  }
  const Operand& largest = *std::ranges::max_element(
      std::span(operands).subspan(1), {},
      [](const Operand& input) { return distinct_elements(input.layout); });
  operands[0] =
      call.allocate_strided(call.wish_or(largest.layout.broadcast_to(shape).axis_order()));
  std::vector<Layout> layouts;
  std::vector<DType> dtypes;
  for (const Operand& operand : operands) {
    layouts.push_back(operand.layout.broadcast_to(shape));
    dtypes.push_back(operand.dtype);
  }
  call.schedule.launch(elementwise_kernel(code.expr, layouts, dtypes, fold.tiling, fold.compiler),
                       operands, fold.compiler == nullptr ? InPlace{0} : InPlace{});
  return operands[0];
}

/// One kernel for each expression and each reduction.
Operand prepare_parts(const Fold& fold, Call& call) {
  Schedule& schedule = call.schedule;
  std::vector<Operand> totals;
  const auto map = [&](const Expr& expr, const Tiling& tiling) {
    const Compacted code(expr);
    std::vector<Operand> inputs;
    inputs.reserve(code.reads.size());
    for (const int read : code.reads) {
      inputs.push_back(read < Fold::kFirstTotal ? call[read] : totals[read - Fold::kFirstTotal]);
    }
    if (expr.result().fn == Fn::input) return inputs[0];
    Fold part;
    part.result = code.expr;
    part.tiling = tiling;
    part.compiler = fold.compiler;
    return schedule.call(part, inputs);
  };
  const Operand axes = schedule.constant(integer_list({&fold.axis, 1}));
  for (const auto& [expr, reduction, averages] : fold.stages) {
    totals.push_back(schedule.call(Reduce{reduction, true, averages}, {map(expr, {}), axes}));
  }
  return schedule.reshape(map(fold.result, fold.keeps_axis ? fold.tiling : Tiling{}),
                          call.result_shape());
}

/// Lays a fold out over its domain, the shape that all its stages have.
class Arranger {
 public:
  Arranger(const Fold& fold, Call& call, const Dims& domain)
      : fold_(fold),
        call_(call),
        domain_(domain),
        along_(normalize_axis(fold.axis, domain.size())) {
    for (const Operand& input : call.operands)
      layouts_.push_back(input.layout.broadcast_to(domain));
    const Dims usual = std::ranges::max_element(layouts_, {}, distinct_elements)->axis_order();
    const bool few = std::ranges::none_of(layouts_, [&](const Layout& layout) {
      return distinct_elements(layout) == product(domain);
    });
    order_ = few ? iota(domain.size()) : usual;
    order_.erase(std::ranges::find(order_, along_) - order_.begin());
  }

  /// Whether a loop that was set by hand deals out parts of a line, which no one kernel can do.
  bool deals_lines() const {
    const Tiling& tiling = fold_.tiling;
    return fold_.keeps_axis && tiling.parallel >= 0 && tiling.axes[tiling.parallel] == fold_.axis;
  }

  Operand launch(const Dims& result) {
    const int64_t vector = vector_axis();
    if (vector != along_) order_.erase(std::ranges::find(order_, vector) - order_.begin());
    const Dims order = vector == along_ ? order_ + Dims{along_} : order_ + Dims{along_, vector};
    Schedule& schedule = call_.schedule;
    std::vector<Operand> operands{
        schedule.temporary(call_.result().dtype, Layout::dense(result, order))};
    for (const Operand& input : call_.operands) {
      Operand x = input;
      while (x.rank() < domain_.size()) x.layout = x.layout.with_axis(0);
      if (crosses(x.layout, vector)) x = schedule.to_order(x, order);
      operands.push_back(x);
    }
    FoldWork work{fold_,         {}, {}, vector != along_, fold_.stretch, tiling_of_lines(),
                  fold_.compiler};
    if (fold_.keeps_axis) work.stretch = fold_.tiling.tile(fold_.axis).value_or(fold_.stretch);
    for (const Operand& operand : operands) {
      const Layout layout =
          work.layouts.empty() ? operand.layout : operand.layout.broadcast_to(domain_);
      work.layouts.push_back(layout.permuted(order_with_last(domain_.size(), along_)));
      work.dtypes.push_back(operand.dtype);
    }
    schedule.launch(schedule.backend().fold(work), operands);
    return schedule.reshape(operands[0], call_.result_shape());
  }

 private:
  static bool crosses(const Layout& layout, int64_t axis) {
    return layout.shape[axis] > 1 && layout.strides[axis] != 0 && layout.strides[axis] != 1;
  }

  /// The elements that must be copied before vectors can run along `axis`.
  int64_t copied(int64_t axis) const {
    int64_t elements = 0;
    for (const Layout& x : layouts_) elements += crosses(x, axis) ? distinct_elements(x) : 0;
    return elements;
  }

  int64_t vector_axis() const {
    if (fold_.vectors == Fold::Vectors::lines) return along_;
    const auto in_domain = [&](int64_t axis) {
      return domain_.size() + axis - (!fold_.keeps_axis && axis <= fold_.axis ? 1 : 0);
    };
    const auto is_long = [&](int64_t axis) { return axis >= 0 && domain_[axis] > 1; };
    int64_t across = -1;
    for (const int64_t axis : order_) across = is_long(axis) ? axis : across;
    for (const int64_t loop : fold_.tiling.axes) {
      const int64_t axis = in_domain(loop);
      if (is_long(axis) && (axis != along_ || fold_.vectors == Fold::Vectors::last_loop))
        across = axis;
    }
    if (across < 0) return along_;
    if (fold_.vectors == Fold::Vectors::last_loop) return across;
    // In elements read. A copy costs some four times as much, and so does a ragged vector.
    const int64_t elements = product(domain_);
    const auto cost = [&](int64_t axis) {
      return 4 * (copied(axis) + (domain_[axis] < kStepBlock ? elements : 0));
    };
    constexpr int64_t kLineCost = 64;
    return cost(across) < cost(along_) + kLineCost * (elements / domain_[along_]) ? across : along_;
  }

  Tiling tiling_of_lines() const {
    const Tiling& given = fold_.tiling;
    if (!fold_.keeps_axis) return given;
    Tiling tiling{.prefetch = given.prefetch};
    for (int loop = 0; loop < given.axes.size(); ++loop) {
      if (given.axes[loop] == fold_.axis) continue;
      if (loop == given.parallel) tiling.parallel = tiling.axes.size();
      tiling.axes.push_back(given.axes[loop] + (given.axes[loop] < fold_.axis ? 1 : 0));
      tiling.steps.push_back(given.steps[loop]);
    }
    return tiling;
  }

  const Fold& fold_;
  Call& call_;
  Dims domain_;
  int64_t along_;
  std::vector<Layout> layouts_;
  Dims order_;  // Of the other axes.
};

}  // namespace

void Fold::attributes(Attributes& visit) {
  static constexpr std::array<std::array<std::string_view, 3>, kMostStages> kNames{{
      {"expr0", "reduction0", "averages0"},
      {"expr1", "reduction1", "averages1"},
      {"expr2", "reduction2", "averages2"},
      {"expr3", "reduction3", "averages3"},
  }};
  int64_t size = count(stages);
  visit("stages", size);
  check(0 <= size && size <= kMostStages, "a fold cannot have {} stages", size);
  stages.resize(size);
  for (int s = 0; s < size; ++s) {
    visit(kNames[s][0], stages[s].expr);
    visit(kNames[s][1], stages[s].reduction, Reduction::min);
    visit(kNames[s][2], stages[s].averages);
  }
  visit("result", result);
  visit("axis", axis);
  visit("keeps_axis", keeps_axis);
  tiling.attributes(visit);
  visit("vectors", vectors, Vectors::last_loop);
  visit("stretch", stretch);
}

void Fold::infer(Inference& in) const {
  in.set_dtype(result.dtype());
  tiling.check_valid();
  const int most = stages.empty() ? kMaxOperands - 1 : kMostInputs;
  check(axis < 0 && in.inputs() <= most && (keeps_axis || !stages.empty()),
        "there is no fold of {} inputs along axis {}", in.inputs(), axis);
  Shape shape = shapes_of(*this, in).back();
  if (!keeps_axis) {
    const int along = normalize_axis(axis, shape.size());
    check(!differ(shape[along], 1), "axis {} of shape {} cannot be dropped", axis, shape);
    shape.erase(along);
  }
  in.set_shape(shape);
}

Operand Fold::prepare(Call& call) const {
  if (stages.empty()) return prepare_map(*this, call);
  const std::vector<Shape> shapes = shapes_of(*this, call);
  const Dims domain = numbers_of(shapes.front());
  const int along = normalize_axis(axis, domain.size());
  Shape lines = shapes.front();
  lines[along] = 1;
  const auto is_domain = [&](const Shape& shape) { return shape == shapes.front(); };
  const auto lies_within = [&](const Operand& x) {
    return broadcast_shapes(to_shape(x.shape()), shapes.front()) == shapes.front();
  };
  // A few long lines give the threads too little to share.
  const bool few =
      product(domain) >= kTaskBytes && product(numbers_of(lines)) < 4 && !is_scheduled();
  if (domain[along] == 0 || few || !std::all_of(shapes.begin(), shapes.end() - 1, is_domain) ||
      !(is_domain(shapes.back()) || shapes.back() == lines) ||
      !std::ranges::all_of(call.operands, lies_within)) {
    return prepare_parts(*this, call);
  }
  Arranger arranger(*this, call, domain);
  if (!arranger.deals_lines()) return arranger.launch(numbers_of(shapes.back()));
  call.schedule.note("the reductions run by themselves, since their axis is dealt among threads");
  return prepare_parts(*this, call);
}

}  // namespace tilecast

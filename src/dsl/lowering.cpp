// Lowers stages and element functions.
#include "dsl/lowering.h"

#include <algorithm>
#include <bit>

#include "dsl/bounds.h"
#include "expr/formulas.h"
#include "ops/assemble.h"
#include "ops/expect.h"
#include "tensor/values.h"

namespace tilecast::dsl {
namespace {

auto within_stage(const Term& stage, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw error.within(fmt::format("{} = {}", stage->name, to_string(stage->args[0])));
  }
}

}  // namespace

std::uint32_t Frame::slots_of(const AxisSet& axes) const {
  std::uint32_t bits = 0;
  for (const TermNode* axis : axes) bits |= 1U << slots.at(axis);
  return bits;
}

Lowering::Lowering(const Definition& definition, Graph& graph, std::span<Node* const> inputs,
                   Setting setting)
    : Builder(graph), setting_(setting) {
  const Binding binding = bind_sizes(definition.inputs, facts_of(inputs));
  sizes_ = binding.sizes;
  for (int i = 0; i < count(inputs); ++i) {
    const Term& placeholder = definition.inputs[i];
    const Dim agrees = binding.agreements[i];
    Node* node = inputs[i];
    if (setting == Setting::model && agrees != 1) {
      const Expect fits{.rule = fmt::format("input \"{}\" must have shape {}", placeholder->name,
                                            shape_text(*placeholder))};
      node = add(fits, {node, sizes({agrees})});
    }
    check(placeholder->kind == Kind::input && !placeholder->table.defined(),
          "input {} is no placeholder", placeholder->name);
    check(tensors_.emplace(placeholder.get(), node).second, "{} is listed twice as an input",
          placeholder->name);
  }
  const Terms terms = reachable(definition.outputs, true);
  for (const auto& [stage, directives] : definition.schedules) {
    check(stage->kind == Kind::stage && std::ranges::contains(terms, stage),
          "{} has a schedule, but is no stage of this operator", stage->name);
  }
  for (const Term& term : terms) {
    if (term->kind == Kind::stage) within_stage(term, [&] { add_stage(term, definition); });
    for (const Term& axis : term->axes) note_extent(*axis);
    check(term->kind != Kind::input || term->table.defined() || tensors_.contains(term.get()),
          "placeholder {} is used, but is not among the inputs", term->name);
  }
  // In this order no stage waits for another, so errors name the one that they arise in.
  for (const Term& term : terms) {
    if (term->kind != Kind::stage) continue;
    within_stage(term, [&] { return tensor(term); });
  }
}

void Lowering::add_stage(const Term& stage, const Definition& definition) {
  Stage& entry = stages_[stage.get()];
  entry.body = checked_body(stage, setting_ == Setting::model);
  for (const StageSchedule& schedule : definition.schedules) {
    if (schedule.stage != stage || schedule.directives.empty()) continue;
    check(!entry.loops, "it has two schedules");
    entry.loops.emplace(schedule);
  }
  entry.inlines = !entry.loops && !std::ranges::contains(definition.outputs, stage);
  for (const Term& term : reachable({entry.body}, false)) {
    if (term->padded != 0) padded_reads_.push_back(term);
    if (term->kind == Kind::reduce && factors_of(*term, term->free)) entry.inlines = false;
  }
}

void Lowering::note_extent(const TermNode& axis) {
  const Dim size = extent(axis);
  if (is_size(size) || std::ranges::contains(doubts_, size, &Doubt::size)) return;
  const std::string rule = fmt::format("the size {} may not be negative", to_string(axis.args[0]));
  check(!size.known(), "{}, but is {}", rule, size);
  doubts_.push_back({size, rule});
}

Node* Lowering::output(const Term& term) {
  Node* node = tensor(term);
  for (const auto& [size, rule] : doubts_) {
    if (size.evaluable()) node = add(Expect{.rule = rule}, {node, sizes({less(-1, size)})});
  }
  return node;
}

Node* Lowering::tensor(const Term& term) {
  check(term->is_tensor(), "{} is no tensor", to_string(term));
  if (const auto found = tensors_.find(term.get()); found != tensors_.end()) return found->second;
  return tensors_[term.get()] = term->kind == Kind::input ? constant(term->table) : compute(term);
}

std::vector<Source> Lowering::work_for(std::vector<Source> sources) {
  if (setting_ == Setting::alone) graph_.set_cursor(nullptr, sources);
  return std::exchange(sources_, std::move(sources));
}

Node* Lowering::compute(const Term& stage) {
  const Stage& entry = stages_.at(stage.get());
  work_for({{"compute", stage->name}});
  Frame frame{.loops = entry.loops ? &*entry.loops : nullptr};
  for (const Term& axis : stage->axes) {
    frame.slots[axis.get()] = frame.rank();
    frame.extents.push_back(extent(*axis));
  }
  const Value value = lower(entry.body, frame);
  Node* node = spread(value, frame, (1U << frame.rank()) - 1);
  if (frame.loops != nullptr) node = add(frame.loops->as_fold(), {node});
  if (setting_ == Setting::alone && node->fact.name.empty()) node->rename(stage->name);
  return node;
}

Value Lowering::lower(const Term& term, Frame& frame) {
  if (const auto found = frame.values.find(term.get()); found != frame.values.end()) {
    return found->second;
  }
  const Value value = lower_new(term, frame);
  return frame.values[term.get()] = value;
}

Value Lowering::lower_new(const Term& term, Frame& frame) {
  if (term->kind == Kind::constant) return {constant(from_scalar(term->value, term->dtype))};
  if (term->is_size()) return {sizes({evaluate(term, sizes_)}, false)};
  if (term->kind == Kind::read) return read(term, frame);
  if (term->kind == Kind::reduce) return reduce(*term, frame);
  if (term->kind == Kind::apply) return call(*term, frame);
  const int slot = frame.slots.at(term.get());
  Node* positions = add(Arange{}, {scalar(0, DType::int64), sizes({frame.extents[slot]}, false),
                                   scalar(1, DType::int64)});
  return {place(positions, {slot}, frame.rank()), 1U << slot};
}

Value Lowering::call(const TermNode& term, Frame& frame) {
  std::vector<Node*> args;
  std::uint32_t slots = 0;
  for (const Term& arg : term.args) {
    const Value value = lower(arg, frame);
    args.push_back(value.node);
    slots |= value.slots;
  }
  if (term.fn == Fn::cast) return {cast(args[0], term.dtype), slots};
  if (term.fn == Fn::div && !is_floating(term.dtype)) {
    const auto round_down = [](std::span<const Expr> x) {
      const Expr quotient = x[0] / x[1];
      const Expr rest = x[0] - quotient * x[1];
      const Expr zero = rest.like(0);
      const Expr over = select(less(x[1], zero), less(zero, rest), less(rest, zero));
      return quotient - over.cast(rest.dtype());
    };
    return {map(args, round_down), slots};
  }
  Node* mean = nullptr;
  if (term.fn == Fn::div || term.fn == Fn::mul)
    mean = as_mean(args[0], term.args[1], term.fn == Fn::mul);
  if (mean == nullptr && term.fn == Fn::mul) mean = as_mean(args[1], term.args[0], true);
  return {mean != nullptr ? mean : apply(term.fn, args), slots};
}

Node* Lowering::sizes(const std::vector<Dim>& elements, bool as_list) {
  check_supported(std::ranges::all_of(elements, &Dim::evaluable),
                  "a size that depends on data is not supported here");
  return graph_.computed(elements, as_list ? Dims{count(elements)} : Dims{});
}

Node* Lowering::spread(Value value, const Frame& frame, std::uint32_t slots) {
  if ((slots & ~value.slots) == 0) return value.node;
  std::vector<Dim> shape;
  for (int slot = std::countr_zero(slots); slot < frame.rank(); ++slot) {
    shape.push_back((slots >> slot & 1) != 0 ? frame.extents[slot] : 1);
  }
  return add(Expand{}, {value.node, sizes(shape)});
}

Node* Lowering::place(Node* x, const Dims& slots, int rank) {
  if (slots.empty()) return x;
  Dims order = iota(slots.size());
  std::ranges::sort(order, {}, [&](int64_t axis) { return slots[axis]; });
  if (order != iota(slots.size())) x = transpose(x, order);
  std::vector<Dim> units;
  for (int64_t slot = std::ranges::min(slots); slot < rank; ++slot) {
    if (!slots.contains(slot)) units.emplace_back(slot - rank);
  }
  return units.empty() ? x : add(Unsqueeze{}, {x, list(units)});
}

Node* Lowering::unplace(Node* x, const Dims& slots, const Frame& frame) {
  std::vector<Dim> shape(frame.rank(), 1);
  std::vector<Dim> units;
  Dims order = slots;
  for (int slot = 0; slot < frame.rank(); ++slot) {
    if (slots.contains(slot)) {
      shape[slot] = frame.extents[slot];
    } else {
      units.emplace_back(order.size());
      order.push_back(slot);
    }
  }
  x = transpose(add(Expand{}, {x, sizes(shape)}), order);
  return units.empty() ? x : add(Squeeze{}, {x, list(units)});
}

std::vector<Node*> lower(const Definition& definition, Graph& graph, std::span<Node* const> inputs,
                         Setting setting) {
  Lowering lowering(definition, graph, inputs, setting);
  std::vector<Node*> outputs;
  outputs.reserve(definition.outputs.size());
  for (const Term& output : definition.outputs) outputs.push_back(lowering.output(output));
  return outputs;
}

}  // namespace tilecast::dsl

// Planning: prepares every operator of a stage, and places every value in one arena.
#include "runtime/plan.h"

#include <algorithm>

#include "base/text.h"
#include "layout/axes.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

class Planner {
 public:
  Planner(const StagedGraph& graph, std::span<const std::optional<int64_t>> dims, int threads)
      : graph_(graph), dims_(dims), schedule_(threads), operand_of_(graph.entries.size(), -1) {}

  Plan plan(const Stage& stage, std::span<const Tensor> slots) {
    operands_.reserve(2 * stage.nodes.size());
    for (const Stage::Transfer& input : stage.inputs) {
      define(input.node, schedule_.input(slots[input.slot], input.sets_shape));
    }
    for (const int node : stage.nodes) prepare(node);
    Plan plan;
    for (const Stage::Transfer& output : stage.outputs)
      plan.outputs.push_back(hand_over(output.node));
    plan.steps = std::move(schedule_.steps());
    plan.buffers = std::move(schedule_.buffers());
    // The caller's tensors were needed only to read shapes from.
    for (int i = 0; i < count(stage.inputs); ++i) plan.buffers[i].value = {};
    return plan;
  }

 private:
  void define(int node, Operand operand) {
    operand.name = graph_.entries[node].node->fact.name;
    operand_of_[node] = count(operands_);
    operands_.push_back(operand);
  }

  Tensor computed_value(const Node& node) const {
    std::vector<int64_t> values;
    for (const Dim element : *node.fact.elements) {
      const std::optional<int64_t> value =
          element.known() ? element.value() : dims_[element.value()];
      if (!value) {
        fail(ErrorKind::value,
             "computing \"{}\" from the input shapes overflows or has a division by zero",
             node.fact.name);
      }
      values.push_back(*value);
    }
    return from_integers(values, numbers_of(node.shape()), node.dtype());
  }

  const Operand& operand(int number) {
    if (operand_of_[number] < 0) {
      const Node& node = *graph_.entries[number].node;
      define(number,
             schedule_.constant(node.is_constant() ? node.fact.constant : computed_value(node)));
    }
    return operands_[operand_of_[number]];
  }

  void prepare(int number) {
    const StagedGraph::Entry& entry = graph_.entries[number];
    schedule_.set_origin(number);
    try {
      inputs_.clear();
      for (const int input : entry.inputs) inputs_.push_back(operand(input));
      define(number, schedule_.call(entry.node->op, inputs_, entry.wish));
    } catch (const Error& error) {
      throw error_in(*entry.node, error);
    }
  }

  /// The kernel that makes a value writes straight into the caller's tensor where it can.
  Plan::Output hand_over(int node) {
    Operand value = operand(node);
    const Buffer& buffer = schedule_.buffers()[value.buffer];
    if (buffer.kind != Buffer::Kind::temporary || !value.layout.is_contiguous() ||
        value.layout.numel() * size_of(value.dtype) != buffer.bytes) {
      const Operand copy = schedule_.temporary(value.dtype, Layout::dense(value.shape()));
      schedule_.set_origin(node);
      schedule_.copy(copy, value);
      value = copy;
    }
    schedule_.buffers()[value.buffer].kind = Buffer::Kind::output;
    return {value.buffer, value.dtype, value.shape()};
  }

  const StagedGraph& graph_;
  std::span<const std::optional<int64_t>> dims_;
  Schedule schedule_;
  std::vector<int> operand_of_;
  std::vector<Operand> operands_, inputs_;
};

/// Gives each temporary buffer a lifetime in `values`, and returns which. A buffer whose first
/// writer may overwrite an input that dies there continues that input's.
std::vector<int> find_lifetimes(const Plan& plan, std::vector<Lifetime>& values) {
  std::vector<int> last_use(plan.buffers.size());
  for (int step = 0; step < count(plan.steps); ++step) {
    for (const Access& access : plan.steps[step].operands) last_use[access.buffer] = step;
  }
  std::vector<int> value_of(plan.buffers.size(), -1);
  for (int step = 0; step < count(plan.steps); ++step) {
    const int out = plan.steps[step].operands[0].buffer;
    const Buffer& buffer = plan.buffers[out];
    if (buffer.kind != Buffer::Kind::temporary || value_of[out] >= 0) continue;
    for (const int in : plan.steps[step].reusable) {
      if (value_of[in] >= 0 && last_use[in] == step && plan.buffers[in].bytes == buffer.bytes) {
        value_of[out] = value_of[in];
      }
    }
    if (value_of[out] < 0) {
      value_of[out] = count(values);
      values.push_back({buffer.bytes, step, step});
    }
    values[value_of[out]].last = last_use[out];
  }
  return value_of;
}

void place(Plan& plan, int threads) {
  std::vector<Lifetime> values;
  const std::vector<int> value_of = find_lifetimes(plan, values);
  std::vector<int> scratch_of(plan.steps.size(), -1);
  for (int step = 0; step < count(plan.steps); ++step) {
    if (plan.steps[step].kernel.scratch_bytes == 0) continue;
    scratch_of[step] = count(values);
    values.push_back({plan.steps[step].scratch_bytes(threads), step, step});
  }
  plan.arena = place_in_arena(values);
  const auto offset = [&](int value) { return value < 0 ? 0 : values[value].offset; };
  std::ranges::transform(value_of, std::back_inserter(plan.offsets), offset);
  std::ranges::transform(scratch_of, std::back_inserter(plan.scratch), offset);
}

}  // namespace

Plan make_plan(const StagedGraph& graph, const Stage& stage, std::span<const Tensor> slots,
               std::span<const std::optional<int64_t>> dims, int threads) {
  Plan plan = Planner(graph, dims, threads).plan(stage, slots);
  place(plan, threads);
  return plan;
}

Error error_in(const Node& node, const Error& error) {
  if (node.sources.empty()) return error;
  return error.within(
      join(node.sources, [](const Source& source) { return to_string(source); }, " + "));
}

}  // namespace tilecast

// Planning: prepares every operator of a stage, and places every value in one arena.
#include "runtime/plan.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "layout/axes.h"
#include "ops/assemble.h"
#include "runtime/depth_first.h"
#include "runtime/placement.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Drops what only planning needed: the caller's tensors, and constants that no kernel reads. Most
/// of the cost of a new plan is the fresh pages that it keeps.
void compact(Plan& plan) {
  std::vector<int> numbers(plan.buffers.size(), -1);
  for (const Step& step : plan.steps) {
    for (const Access& access : step.operands) numbers[access.buffer] = 0;
  }
  std::vector<Buffer>& buffers = plan.buffers;
  int kept = 0;
  for (int i = 0; i < count(buffers); ++i) {
    const bool constant = buffers[i].kind == Buffer::Kind::constant;
    if (constant && numbers[i] < 0) continue;
    if (!constant) buffers[i].value = {};
    std::swap(buffers[numbers[i] = kept++], buffers[i]);
  }
  buffers.erase(buffers.begin() + kept, buffers.end());
  buffers.shrink_to_fit();
  plan.steps.shrink_to_fit();
  for (Step& step : plan.steps) {
    for (Access& access : step.operands) access.buffer = numbers[access.buffer];
    for (int& buffer : step.reusable) buffer = numbers[buffer];
  }
  for (Plan::Output& output : plan.outputs) output.buffer = numbers[output.buffer];
}

class Planner {
 public:
  Planner(const StagedGraph& graph, std::span<const std::optional<int64_t>> dims, Schedule schedule)
      : graph_(graph),
        dims_(dims),
        schedule_(std::move(schedule)),
        operand_of_(graph.entries.size(), -1) {}

  Plan plan(const Stage& stage, std::span<const Tensor> slots) {
    operands_.reserve(2 * stage.nodes.size());
    for (const Stage::Transfer& input : stage.inputs) {
      define(input.node, schedule_.input(slots[input.slot], input.sets_shape));
    }
    for (std::span<const int> nodes = stage.nodes; !nodes.empty();) {
      // A long chain is cut into blocks, since the sizes of its values differ.
      constexpr int kLongestChain = 3;
      const int length =
          schedule_.algorithms().depth_first
              ? chain_length(graph_, nodes.first(std::min(count(nodes), kLongestChain)))
              : 0;
      const bool chained = length > 1 && prepare_chain(nodes.first(length));
      if (!chained) prepare(nodes.front());
      nodes = nodes.subspan(chained ? length : 1);
    }
    Plan plan;
    for (const Stage::Transfer& output : stage.outputs) {
      plan.outputs.push_back(hand_over(output.node));
    }
    plan.notes = schedule_.notes();
    plan.steps = std::move(schedule_.steps());
    plan.buffers = std::move(schedule_.buffers());
    compact(plan);
    return plan;
  }

 private:
  void define(int node, Operand operand) {
    operand.name = graph_.entries[node].node->fact.name;
    operand_of_[node] = count(operands_);
    operands_.push_back(operand);
  }

  std::optional<int64_t> value_of(Dim dim) const {
    return dim.known() ? dim.value() : dims_[dim.value()];
  }

  /// A node's shape, where it follows from the inputs' before the node is reached.
  std::optional<Dims> foreseen_shape(const Node& node) const {
    if (node.rank() < 0) return std::nullopt;
    Dims shape;
    for (const Dim size : node.shape()) shape.push_back(value_of(size).value_or(-1));
    return shape.contains(-1) ? std::nullopt : std::optional(shape);
  }

  /// The place of node `number` in the concatenation that it is a piece of.
  std::optional<Operand> place_in_concat(int number, const Dims& order) {
    const int concat = graph_.entries[number].concat;
    const std::optional<Operand> whole = concat >= 0 ? concat_memory(concat, order) : std::nullopt;
    if (!whole) return std::nullopt;
    const int axis =
        normalize_axis(graph_.entries[concat].node->op.as<Concat>()->axis, whole->rank());
    int64_t start = 0;
    for (const int piece : graph_.entries[concat].inputs) {
      const std::optional<Dims> shape = foreseen_shape(*graph_.entries[piece].node);
      if (!shape) break;
      if (piece == number) return whole->with(whole->layout.sliced(axis, start, (*shape)[axis]));
      start += (*shape)[axis];
    }
    return std::nullopt;
  }

  /// The memory of a concatenation, which is set aside when its first piece asks for it.
  std::optional<Operand> concat_memory(int number, const Dims& order) {
    if (const auto found = concats_.find(number); found != concats_.end()) return found->second;
    const StagedGraph::Entry& entry = graph_.entries[number];
    const std::optional<Dims> shape = foreseen_shape(*entry.node);
    if (!shape) return std::nullopt;
    std::optional<Operand> memory = place_in_concat(number, order);
    if (!memory || memory->shape() != *shape) {
      memory = schedule_.temporary(entry.node->dtype(),
                                   Layout::dense(*shape, entry.wish.empty() ? order : entry.wish));
    }
    return concats_[number] = *memory;
  }

  void make_offer(int number) {
    const StagedGraph::Entry& entry = graph_.entries[number];
    if (!schedule_.algorithms().concat_in_place) return;
    if (entry.node->op.as<Concat>() != nullptr) {
      schedule_.offer([this, number](const Dims& order) { return concat_memory(number, order); });
    } else if (entry.concat >= 0) {
      schedule_.offer([this, number](const Dims& order) { return place_in_concat(number, order); });
    }
  }

  Tensor computed_value(const Node& node) const {
    std::vector<int64_t> values;
    for (const Dim element : *node.fact.elements) {
      const std::optional<int64_t> value = value_of(element);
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
      make_offer(number);
      define(number, schedule_.call(entry.node->op, inputs_, entry.wish));
    } catch (const Error& error) {
      throw error_in(*entry.node, error);
    }
  }

  bool prepare_chain(std::span<const int> nodes) {
    std::vector<ChainLink> chain;
    for (const int number : nodes) {
      const StagedGraph::Entry& entry = graph_.entries[number];
      const std::optional<Dims> shape = foreseen_shape(*entry.node);
      if (!shape || entry.concat >= 0) return false;
      ChainLink& link = chain.emplace_back(number, *shape);
      for (const int input : entry.inputs) {
        link.inputs.push_back(chain.size() > 1 && link.inputs.empty() ? Operand() : operand(input));
      }
    }
    const std::optional<Operand> result = prepare_depth_first(graph_, chain, schedule_);
    if (result) define(nodes.back(), *result);
    return result.has_value();
  }

  /// The kernel that makes a value writes straight into the caller's tensor where it can.
  Plan::Output hand_over(int node) {
    Operand value = operand(node);
    const Buffer& buffer = schedule_.buffers()[value.buffer];
    if (buffer.kind != Buffer::Kind::temporary || !value.layout.is_contiguous() ||
        value.layout.numel() * size_of(value.dtype) != buffer.bytes) {
      const Operand copy = schedule_.temporary(value.dtype, Layout::dense(value.shape()));
      schedule_.set_origin(node);
      schedule_.copy(copy, value, "an output must be contiguous and the caller's own");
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
  std::map<int, Operand> concats_;
};

}  // namespace

Plan make_plan(const StagedGraph& graph, const Stage& stage, std::span<const Tensor> slots,
               std::span<const std::optional<int64_t>> dims, Schedule schedule) {
  const int threads = schedule.threads();
  const bool joins = threads > 1 && schedule.algorithms().parallel_steps;
  Plan plan = Planner(graph, dims, std::move(schedule)).plan(stage, slots);
  plan.rounds = find_rounds(plan.steps, joins);
  place_buffers(plan, threads);
  return plan;
}

Error error_in(const Node& node, const Error& error) {
  if (node.sources.empty()) return error;
  return error.within(
      join(node.sources, [](const Source& source) { return to_string(source); }, " + "));
}

}  // namespace tilecast

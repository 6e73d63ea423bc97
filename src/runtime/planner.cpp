// Prepares every operator of a stage for concrete layouts.
#include "runtime/planner.h"

#include <algorithm>

#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/cache.h"
#include "ops/quantize.h"
#include "runtime/control.h"
#include "runtime/depth_first.h"
#include "runtime/placement.h"
#include "tensor/storage.h"
#include "tensor/values.h"

namespace tilecast {

Planner::Planner(const StagedGraph& graph, std::span<const std::optional<int64_t>> dims,
                 Schedule schedule, std::span<const Carry> carries)
    : graph_(graph),
      dims_(dims),
      schedule_(std::move(schedule)),
      made_(graph.entries.size()),
      rooms_(carries.size()),
      operand_of_(graph.entries.size(), -1),
      carries_(carries) {}

Plan Planner::plan(const Stage& stage, std::span<const Tensor> slots) {
  slots_ = slots;
  needed_ = needed_nodes(graph_, stage, slots, dims_);
  operands_.reserve(2 * stage.nodes.size());
  for (const Stage::Transfer& input : stage.inputs) {
    define(input.node, schedule_.input(slots[input.slot], input.sets_shape));
  }
  for (std::span<const int> nodes = stage.nodes; !nodes.empty();) {
    if (!is_needed(nodes.front())) {
      nodes = nodes.subspan(1);
      continue;
    }
    // A long chain is cut into blocks, since the sizes of its values differ.
    constexpr int kLongestChain = 3;
    const int length =
        schedule_.algorithms().depth_first
            ? chain_length(graph_, nodes.first(std::min(count(nodes), kLongestChain)))
            : 0;
    const bool chained = length > 1 && prepare_chain(nodes.first(length));
    if (!chained) define(nodes.front(), prepare(nodes.front()));
    if (schedule_.quantizing && schedule_.algorithms().fused_quantizing) {
      schedule_.quantizing->has_one_reader = is_read_by_next_alone(nodes);
    }
    nodes = nodes.subspan(chained ? length : 1);
  }
  Plan plan;
  plan.outputs = hand_over(stage);
  schedule_.upload_constants();
  plan.notes = schedule_.notes();
  plan.steps = std::move(schedule_.steps());
  plan.buffers = std::move(schedule_.buffers());
  return plan;
}

bool Planner::is_read_by_next_alone(std::span<const int> nodes) const {
  const Node* node = graph_.entries[nodes[0]].node;
  return node->op.as<Quantize>() != nullptr && node->pins == 0 && node->users.size() == 1 &&
         nodes.size() > 1 && node->users[0] == graph_.entries[nodes[1]].node;
}

Planner::Made Planner::mark() {
  return {{0, count(schedule_.steps())}, {0, count(schedule_.buffers())}};
}

Planner::Made Planner::since(const Made& before) {
  const Made now = mark();
  return {{before.steps.end, now.steps.end}, {before.buffers.end, now.buffers.end}};
}

void Planner::define(int node, Operand operand) {
  operand.name = graph_.entries[node].node->fact.name;
  if (operand_of_[node] < 0) {
    operand_of_[node] = count(operands_);
    operands_.emplace_back();
  }
  operands_[operand_of_[node]] = operand;
}

std::optional<Dims> Planner::foreseen_shape(const Node& node) const {
  if (node.rank() < 0) return std::nullopt;
  Dims shape;
  for (const Dim size : node.shape()) shape.push_back(value_of(size).value_or(-1));
  return shape.contains(-1) ? std::nullopt : std::optional(shape);
}

std::optional<Operand> Planner::place_in_concat(int number, const Dims& order) {
  const int concat = graph_.entries[number].concat;
  const std::optional<Operand> whole = concat >= 0 ? concat_memory(concat, order) : std::nullopt;
  if (!whole) return std::nullopt;
  const int axis =
      normalize_axis(graph_.entries[concat].node->op.as<Concat>()->axis, whole->rank());
  const std::vector<int>& inputs = graph_.entries[concat].inputs;
  auto& [places, seen, end] = pieces_[concat];
  while (!places.contains(number)) {
    const std::optional<Dims> shape =
        seen < count(inputs) ? foreseen_shape(*graph_.entries[inputs[seen]].node) : std::nullopt;
    if (!shape) return std::nullopt;
    places.emplace(inputs[seen++], Range{end, end + (*shape)[axis]});
    end += (*shape)[axis];
  }
  return whole->with(whole->layout.sliced(axis, places[number].begin, places[number].size()));
}

std::optional<Operand> Planner::concat_memory(int number, const Dims& order) {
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

Operand Planner::room_for(int carry) {
  // Shorter caches would move every few tokens.
  constexpr int64_t kLeast = 64;
  const Op& op = graph_.entries[carries_[carry].extender].node->op;
  const Operand& past = inputs_[0];
  const int axis = normalize_axis(*extended_axis(op), past.rank());
  const int64_t length = extended_length(op, inputs_, schedule_);
  Dims shape = past.shape();
  shape[axis] = 1;
  shape[axis] = slots_[carries_[carry].input].storage()->bytes() /
                (Layout::dense(shape).numel() * size_of(past.dtype));
  const Layout held = Layout::dense(shape);
  if (length <= shape[axis] && held.sliced(axis, 0, past.shape()[axis]) == past.layout) {
    return rooms_[carry] = past.with(held.sliced(axis, 0, length));
  }
  shape[axis] = std::max(kLeast, with_room(length + 1));
  const Operand room = schedule_.temporary(past.dtype, Layout::dense(shape));
  return rooms_[carry] = room.with(room.layout.sliced(axis, 0, length));
}

void Planner::make_offer(int number) {
  if (const auto carry = std::ranges::find(carries_, number, &Carry::extender);
      carry != carries_.end()) {
    const auto index = static_cast<int>(carry - carries_.begin());
    rooms_[index] = {};
    schedule_.offer([this, index](const Dims& /*order*/) { return room_for(index); });
    return;
  }
  const StagedGraph::Entry& entry = graph_.entries[number];
  if (!schedule_.algorithms().concat_in_place) return;
  if (entry.node->op.as<Concat>() != nullptr) {
    schedule_.offer([this, number](const Dims& order) { return concat_memory(number, order); });
  } else if (entry.concat >= 0) {
    schedule_.offer([this, number](const Dims& order) { return place_in_concat(number, order); });
  }
}

Tensor Planner::computed_value(const Node& node) const {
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

const Operand& Planner::operand(int number) {
  if (operand_of_[number] < 0) {
    const Node& node = *graph_.entries[number].node;
    // What a branch leaves out, and the ends of a loop, have no elements.
    define(number, node.op || !is_needed(number)
                       ? schedule_.temporary(node.dtype(), Layout::dense({0}))
                       : schedule_.constant(node.is_constant() ? node.fact.constant
                                                               : computed_value(node)));
  }
  return operands_[operand_of_[number]];
}

Operand Planner::prepare(int number) {
  const StagedGraph::Entry& entry = graph_.entries[number];
  schedule_.set_origin(number);
  try {
    inputs_.clear();
    for (const int input : entry.inputs) inputs_.push_back(operand(input));
    make_offer(number);
    const Made before = mark();
    Operand result = schedule_.call(entry.node->op, inputs_, entry.wish);
    if (!schedule_.algorithms().layout) {
      result = schedule_.to_order(result, iota(result.rank()), "the choice of layouts is disabled");
    }
    made_[number] = since(before);
    return result;
  } catch (const Error& error) {
    throw error_in(*entry.node, error);
  }
}

bool Planner::prepare_chain(std::span<const int> nodes) {
  std::vector<ChainLink> chain;
  for (const int number : nodes) {
    const StagedGraph::Entry& entry = graph_.entries[number];
    const std::optional<Dims> shape = foreseen_shape(*entry.node);
    if (!shape || entry.concat >= 0 || !is_needed(number)) return false;
    ChainLink& link = chain.emplace_back(number, *shape);
    for (const int input : entry.inputs) {
      link.inputs.push_back(chain.size() > 1 && link.inputs.empty() ? Operand() : operand(input));
    }
  }
  const std::optional<Operand> result = prepare_depth_first(graph_, chain, schedule_);
  if (result) define(nodes.back(), *result);
  return result.has_value();
}

std::vector<Plan::Output> Planner::hand_over(const Stage& stage) {
  for (const Stage::Transfer& output : stage.outputs) operand(output.node);
  const Made before = mark();
  std::vector<Plan::Output> outputs;
  outputs.reserve(stage.outputs.size());
  for (const Stage::Transfer& output : stage.outputs) {
    const std::optional<Plan::Output> kept = keep_in_room(output);
    outputs.push_back(kept ? *kept : hand_over(output));
  }
  made_for_outputs_ = since(before);
  return outputs;
}

std::optional<Plan::Output> Planner::keep_in_room(const Stage::Transfer& output) {
  const auto carry = std::ranges::find(carries_, output.slot, &Carry::output);
  if (carry == carries_.end()) return std::nullopt;
  const Operand& value = operand(output.node);
  const Operand& room = rooms_[carry - carries_.begin()];
  if (value.buffer != room.buffer || value.layout != room.layout) return std::nullopt;
  Buffer::Kind& kind = schedule_.buffers()[value.buffer].kind;
  const bool in_place = kind == Buffer::Kind::input;
  if (!in_place) kind = Buffer::Kind::output;
  return Plan::Output{value.buffer, value.dtype, value.layout, in_place ? carry->input : -1};
}

Plan::Output Planner::hand_over(const Stage::Transfer& output) {
  Operand value = operand(output.node);
  // A later stage reads any order, but what a loop carries may become an output.
  const bool inner = output.slot >= graph_.first_inner_slot && !graph_.has_loops;
  const Layout dense =
      Layout::dense(value.shape(), inner ? value.layout.axis_order() : iota(value.rank()));
  const Buffer& buffer = schedule_.buffers()[value.buffer];
  if (buffer.kind != Buffer::Kind::temporary ||
      !value.layout.permuted(dense.axis_order()).is_contiguous() ||
      value.layout.numel() * size_of(value.dtype) != buffer.bytes) {
    const Operand copy = schedule_.temporary(value.dtype, dense);
    schedule_.set_origin(output.node);
    schedule_.copy(copy, value, "an output must be contiguous and the caller's own");
    value = copy;
  }
  schedule_.buffers()[value.buffer].kind = Buffer::Kind::output;
  return {value.buffer, value.dtype, dense};
}

}  // namespace tilecast

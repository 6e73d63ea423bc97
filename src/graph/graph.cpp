// The graph IR: adding, folding and removing nodes.
#include "graph/graph.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "layout/axes.h"
#include "ops/eager.h"
#include "ops/linear_quantization.h"
#include "tensor/storage.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Runs an operator that only moves data on the positions of its inputs' tracked elements, which
/// tells where each ends up.
std::optional<std::vector<Dim>> move_elements(const Op& op, std::span<Node* const> inputs) {
  std::vector<Dim> pool;
  std::vector<Tensor> tensors;
  for (const Node* input : inputs) {
    if (!op.moves(count(tensors))) {
      if (!input->is_constant()) return std::nullopt;
      tensors.push_back(input->fact.constant);
      continue;
    }
    const std::optional<std::vector<Dim>> elements = tracked_elements(input->fact);
    if (!elements) return std::nullopt;
    std::vector<int64_t> positions;
    for (const Dim element : *elements) {
      positions.push_back(count(pool));
      pool.push_back(element);
    }
    tensors.push_back(from_integers(positions, numbers_of(input->shape())));
  }
  std::vector<Dim> moved;
  for (const int64_t position : to_integers(evaluate(op, tensors))) moved.push_back(pool[position]);
  return moved;
}

}  // namespace

std::string to_string(const Source& source) {
  return fmt::format("{} \"{}\"", source.type, source.name);
}

std::string to_string(const std::optional<std::vector<Axis>>& shape) {
  if (!shape) return "any shape";
  const auto text = [](const Axis& axis) {
    return axis.size >= 0 ? std::to_string(axis.size) : axis.name.empty() ? "?" : axis.name;
  };
  return "[" + join(*shape, text) + "]";
}

const Shape& Node::shape() const {
  if (!fact.shape) throw Undecided();
  return *fact.shape;
}

bool Node::only_used_by(const Node* user) const {
  return pins == 0 && std::ranges::all_of(users, [&](const Node* other) { return other == user; });
}

std::vector<const Fact*> facts_of(std::span<Node* const> nodes) {
  std::vector<const Fact*> facts;
  facts.reserve(nodes.size());
  for (const Node* node : nodes) facts.push_back(&node->fact);
  return facts;
}

Node* Graph::insert(Fact fact) {
  // A rewrite adds its nodes before the old ones go.
  check_supported(cursor_ != nullptr || std::ssize(nodes_) < kMaxNodes,
                  "a graph may not have more than {} nodes, its inputs and constants included",
                  kMaxNodes);
  const auto place = nodes_.emplace(cursor_ != nullptr ? cursor_->place_ : nodes_.end());
  place->place_ = place;
  place->fact = std::move(fact);
  return &*place;
}

Node* Graph::add_input(ValueInfo info, Tensor fallback) {
  Fact fact{info.dtype};
  if (info.shape) {
    Shape& sizes = fact.shape.emplace();
    for (const Axis& axis : *info.shape) {
      if (axis.size < 0) symbols_.push_back({count(inputs_), sizes.size()});
      sizes.push_back(axis.size < 0 ? dims_.symbol(count(symbols_) - 1) : axis.size);
    }
  }
  Node* node = insert(std::move(fact));
  node->rename(info.name);
  ++node->pins;
  inputs_.push_back({std::move(info), node, std::move(fallback)});
  return node;
}

void Graph::add_output(ValueInfo info, Node* node) {
  info.dtype = node->dtype();
  if (node->rank() >= 0) {
    std::vector<Axis> axes = info.shape.value_or(std::vector<Axis>());
    if (count(axes) != node->rank()) axes.assign(node->rank(), {});
    for (int axis = 0; axis < node->rank(); ++axis) {
      if (const Dim size = node->shape()[axis]; size.known()) axes[axis] = {size.value()};
    }
    info.shape = std::move(axes);
  }
  ++node->pins;
  output_numbers_[node].push_back(count(outputs_));
  outputs_.push_back({std::move(info), node});
}

void Graph::clear_outputs() {
  for (const Port& output : std::exchange(outputs_, {})) --output.node->pins;
  output_numbers_.clear();
}

Node* Graph::constant(Tensor value) {
  cursor_ != nullptr ? folder_.count_computed(value) : folder_.count_given(value);
  return insert_constant(std::move(value));
}

Node* Graph::insert_constant(Tensor value) {
  return insert({value.dtype(), to_shape(value.shape()), std::move(value)});
}

Node* Graph::computed(std::vector<Dim> elements, const Dims& shape, DType dtype) {
  if (!std::ranges::all_of(elements, &Dim::known)) {
    return insert({dtype, to_shape(shape), {}, std::move(elements)});
  }
  std::vector<int64_t> values(elements.size());
  std::ranges::transform(elements, values.begin(), &Dim::value);
  return constant(from_integers(values, shape, dtype));
}

Node* Graph::add(Op op, std::vector<Node*> inputs) {
  const std::vector<const Fact*> facts = facts_of(inputs);
  Inference inference(facts, &dims_);
  try {
    op.infer(inference);
  } catch (const Undecided&) {  // NOLINT(bugprone-empty-catch): the result is left without a shape.
  }
  Fact fact = inference.result();
  if (op.as<DequantizeLinear>() == nullptr) {
    Tensor value = folder_.fold(op, facts, fact, cursor_ != nullptr);
    if (value.defined()) return insert_constant(std::move(value));
  }
  const bool small = fact.shape && is_known(*fact.shape) &&
                     Layout::dense(numbers_of(*fact.shape)).numel() <= kMaxTrackedElements;
  if (small && op.moves(0)) fact.elements = move_elements(op, inputs);
  if (small && fact.elements && std::ranges::all_of(*fact.elements, &Dim::evaluable)) {
    return computed(std::move(*fact.elements), numbers_of(*fact.shape), fact.dtype);
  }
  Node* node = insert(std::move(fact));
  node->op = std::move(op);
  node->inputs = std::move(inputs);
  node->sources = sources_;
  node->place_in_users_.resize(node->inputs.size());
  for (int i = 0; i < count(node->inputs); ++i) link(node, i);
  return node;
}

void Graph::link(Node* user, int index) {
  Node* input = user->inputs[index];
  user->place_in_users_[index] = count(input->users);
  input->users.push_back(user);
  input->place_in_inputs_.push_back(index);
}

/// The last use takes the place of this one.
void Graph::unlink(const Node* user, int index) {
  Node* input = user->inputs[index];
  const int place = user->place_in_users_[index];
  input->users[place] = input->users.back();
  input->place_in_inputs_[place] = input->place_in_inputs_.back();
  input->users[place]->place_in_users_[input->place_in_inputs_[place]] = place;
  input->users.pop_back();
  input->place_in_inputs_.pop_back();
}

void Graph::set_input(Node* user, int index, Node* value) {
  unlink(user, index);
  user->inputs[index] = value;
  link(user, index);
}

void Graph::set_cursor(Node* node, std::vector<Source> sources) {
  cursor_ = node;
  sources_ = std::move(sources);
}

void Graph::replace(Node* old, Node* replacement) {
  if (replacement->fact.name.empty()) replacement->rename(old->name_);
  const std::vector<Node*> users = std::exchange(old->users, {});
  const std::vector<int> places = std::exchange(old->place_in_inputs_, {});
  for (int i = 0; i < count(users); ++i) {
    users[i]->inputs[places[i]] = replacement;
    link(users[i], places[i]);
  }
  const auto numbers = output_numbers_.extract(old);
  if (!numbers) return;
  for (const int number : numbers.mapped()) {
    outputs_[number].node = replacement;
    output_numbers_[replacement].push_back(number);
    --old->pins;
    ++replacement->pins;
  }
}

std::vector<Source> Graph::erase_unused(Node* node) {
  std::vector<Source> sources;
  std::vector<Node*> unused;
  if (node->users.empty() && node->pins == 0) unused.push_back(node);
  while (!unused.empty()) {
    Node* dead = unused.back();
    unused.pop_back();
    for (int i = 0; i < count(dead->inputs); ++i) {
      Node* input = dead->inputs[i];
      unlink(dead, i);
      if (input->users.empty() && input->pins == 0) unused.push_back(input);
    }
    std::ranges::move(dead->sources | std::views::reverse, std::back_inserter(sources));
    if (dead == cursor_) cursor_ = nullptr;
    nodes_.erase(dead->place_);
  }
  std::ranges::reverse(sources);
  return sources;
}

void Graph::erase_all_unused() {
  std::vector<Node*> unused;
  for (Node& node : nodes_) {
    if (node.users.empty()) unused.push_back(&node);
  }
  for (Node* node : unused) erase_unused(node);
}

}  // namespace tilecast

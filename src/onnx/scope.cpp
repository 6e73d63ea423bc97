// What names mean in a model's graph, in the body of a branch or loop, or in a function.
#include "onnx/scope.h"

#include "base/limits.h"
#include "graph/loop.h"

namespace tilecast::onnx {
namespace {

template <class Map>
typename Map::mapped_type find_or_none(const Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found != map.end() ? found->second : typename Map::mapped_type();
}

}  // namespace

void check_nesting(int depth) {
  check_supported(depth <= kMaxNesting,
                  "functions and bodies may not be nested more than {} deep, or in themselves",
                  kMaxNesting);
}

std::string qualified_type(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op_type)
                             : fmt::format("{}.{}", node.domain, node.op_type);
}

Scope::Scope(Graph& graph, ModelFile& file)
    : graph_(graph), file_(file), opset_(find_or_none(file.model().opsets, "")) {
  declare(file.graph());
}

Scope::Scope(Scope& outer, const GraphProto& body, std::span<const Value> inputs,
             const Nesting& nesting)
    : graph_(outer.graph_),
      file_(outer.file_),
      opset_(outer.opset_),
      outer_(&outer),
      condition_(nesting.condition),
      prefix_(outer.prefix_),
      arguments_(outer.arguments_) {
  nest_in(outer);
  if (nesting.iteration != nullptr) iterations_.push_back(nesting.iteration);
  declare(body);
  check_supported(!body.has_sparse_initializers, "sparse initializers are not supported");
  for (int i = 0; i < count(body.inputs) || i < count(inputs); ++i) {
    check(i < count(body.inputs) &&
              (i < count(inputs) || initializer(body.inputs[i].name) != nullptr),
          "the body has {} inputs, but gets {}", body.inputs.size(), inputs.size());
    if (i < count(inputs)) define(body.inputs[i].name, inputs[i]);
  }
}

Scope::Scope(const Scope& outer, const FunctionProto& function, const NodeProto& call)
    : graph_(outer.graph_),
      file_(outer.file_),
      opset_(function.opsets.contains("") ? function.opsets.at("") : outer.opset_),
      prefix_(outer.source_of(call).name + "/") {
  nest_in(outer);
  for (const auto* list : {&function.defaults, &call.attributes}) {
    for (const AttributeProto& attribute : *list) arguments_[attribute.name] = attribute;
  }
}

void Scope::nest_in(const Scope& outer) {
  depth_ = outer.depth_ + 1;
  iterations_ = outer.iterations_;
  check_nesting(depth_);
}

void Scope::declare(const GraphProto& graph) {
  for (const TensorProto& tensor : graph.initializers) initializers_[tensor.name] = &tensor;
  for (const auto* list : {&graph.values, &graph.inputs, &graph.outputs}) {
    for (const ValueProto& value : *list) declared_[value.name] = &value;
  }
}

void Scope::define(std::string_view name, const Value& value) {
  check(values_.emplace(name, value).second, "\"{}\" is defined twice", name);
  // A function's result takes the name that its caller gives it.
  if (value.tensor != nullptr && value.tensor->fact.name.empty() && prefix_.empty()) {
    value.tensor->rename(std::string(name));
  }
}

Value Scope::value(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  Value value;
  if (const TensorProto* tensor = initializer(name)) {
    value.tensor = graph_.constant(file_.read(*tensor));
  } else {
    check(outer_ != nullptr, "no input, initializer or earlier node gives a value \"{}\"", name);
    value = outer_->value(name);
    // What uses the value may not be merged with a twin, or moved, to where the condition is not
    // yet known.
    Node*& x = value.tensor;
    if (condition_ != nullptr && condition_->op && x != nullptr && !x->is_constant() &&
        !x->fact.elements) {
      x = choose(Term(graph_, condition_), x, x);
    }
  }
  define(name, value);
  return value;
}

Value Scope::value_or_codes(std::string_view name) {
  const Scope* scope = this;
  while (scope != nullptr && !scope->values_.contains(name) &&
         scope->initializer(name) == nullptr) {
    scope = scope->outer_;
  }
  const bool unread = scope != nullptr && !scope->values_.contains(name);
  const Tensor codes = unread ? file_.read_codes(*scope->initializer(name)) : Tensor();
  return codes.defined() ? graph_.constant(codes) : value(name);
}

const TensorProto* Scope::initializer(std::string_view name) const {
  return find_or_none(initializers_, name);
}

const ValueProto* Scope::declared(std::string_view name) const {
  return find_or_none(declared_, name);
}

NodeProto Scope::bind(const NodeProto& node) const {
  NodeProto bound = node;
  bound.attributes.clear();
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      bound.attributes.push_back(attribute);
    } else if (const auto found = arguments_.find(attribute.reference); found != arguments_.end()) {
      bound.attributes.emplace_back(found->second).name = attribute.name;
    }
  }
  return bound;
}

Source Scope::source_of(const NodeProto& node) const {
  return {qualified_type(node),
          prefix_ + std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0]
                                                                           : node.name)};
}

}  // namespace tilecast::onnx

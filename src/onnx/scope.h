// What names mean in a model's graph, in the body of a branch or loop, or in a function.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "onnx/node_importer.h"

namespace tilecast::onnx {

class Scope {
 public:
  /// Of the model's graph.
  Scope(Graph& graph, ModelFile& file);
  /// Of a body, which runs only if `nesting` says so and sees the names of `outer`.
  Scope(Scope& outer, const GraphProto& body, std::span<const Value> inputs,
        const Nesting& nesting);
  /// Of a function that `call` calls from `outer`.
  Scope(const Scope& outer, const FunctionProto& function, const NodeProto& call);

  void define(std::string_view name, const Value& value);
  /// Likewise, but it may be defined already.
  void redefine(std::string_view name, Node* node) { values_[name] = node; }
  /// An initializer is read when it is first used. An empty name gives no value.
  Value value(std::string_view name);
  /// The same, but an initializer of 2-bit or 4-bit integers is read too, as int8.
  Value value_or_codes(std::string_view name);

  /// Null if there is none of that name in this scope itself.
  const TensorProto* initializer(std::string_view name) const;
  const ValueProto* declared(std::string_view name) const;
  /// Of the default domain, or 0 if that is not imported.
  int64_t opset() const { return opset_; }
  /// `node` with the attributes that it takes from the function's call.
  NodeProto bind(const NodeProto& node) const;
  Source source_of(const NodeProto& node) const;
  /// The numbers of the iterations of the loops around it.
  const std::vector<Node*>& iterations() const { return iterations_; }

 private:
  void declare(const GraphProto& graph);
  void nest_in(const Scope& outer);

  Graph& graph_;
  ModelFile& file_;
  int64_t opset_;
  Scope* outer_ = nullptr;
  Node* condition_ = nullptr;
  int depth_ = 0;
  std::string prefix_;  // The names of the calls that it is within.
  std::vector<Node*> iterations_;
  std::map<std::string_view, AttributeProto> arguments_;
  std::unordered_map<std::string_view, const TensorProto*> initializers_;
  std::unordered_map<std::string_view, const ValueProto*> declared_;
  std::unordered_map<std::string_view, Value> values_;
};

/// Throws if functions and bodies lie too deep within each other.
void check_nesting(int depth);

/// The type, after the domain unless that is the default one.
std::string qualified_type(const NodeProto& node);

}  // namespace tilecast::onnx

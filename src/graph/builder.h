// Shorthands for adding the common operators to a graph.
#pragma once

#include <initializer_list>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace tilecast {

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  Node* add(Op op, std::vector<Node*> inputs) {
    return graph_.add(std::move(op), std::move(inputs));
  }
  Node* constant(Tensor value) { return graph_.constant(std::move(value)); }
  /// A constant of no axes.
  Node* scalar(double value, DType dtype);
  /// An int64 value of one axis. Every element must be evaluable.
  Node* list(std::vector<Dim> elements);

  Node* apply(Fn fn, std::vector<Node*> inputs);
  /// `formula` gets the inputs as expressions.
  Node* map(std::vector<Node*> inputs, FunctionRef<Expr(std::span<const Expr>)> formula);
  Node* cast(Node* x, DType dtype);

  /// One size may be -1.
  Node* reshape(Node* x, const Shape& shape);
  /// Gives `x` the shape that `like` has.
  Node* reshape_like(Node* x, Node* like);
  Node* transpose(Node* x, const Dims& axes);
  Node* slice(Node* x, int64_t axis, Dim start, Dim end);
  /// The size of an axis, as a value of no axes.
  Node* size(Node* x, int64_t axis);
  /// 0, 1, 2, ... along an axis of `x`.
  Node* positions(Node* x, int64_t axis);

 protected:
  Graph& graph_;
};

}  // namespace tilecast

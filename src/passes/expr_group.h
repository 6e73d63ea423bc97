// Gathers elementwise nodes into one expression over the nodes that feed them.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tilecast {

class ExprGroup {
 public:
  /// Inputs of the expression are numbered from `first_input`. A constant of one element and at
  /// most `rank` axes becomes part of the expression instead.
  ExprGroup(int first_input, int rank) : first_input_(first_input), rank_(rank) {}

  /// The expression that stands for `node`.
  Expr read(Node* node);
  /// `expr` with its inputs bound to `head`, if there is one, and then to `nodes`.
  Expr read(const Expr& expr, std::span<Node* const> nodes, const std::optional<Expr>& head = {});
  /// What the elementwise `node` computes, with `value` in the place of its input `inner`.
  Expr read_with(const Node& node, const Node* inner, const Expr& value);

  /// `own`, followed by the nodes that have been read.
  std::vector<Node*> inputs(std::span<Node* const> own = {}) const;
  /// Whether one kernel can take `expr` and the inputs.
  bool fits(const Expr& expr) const;

 private:
  int first_input_;
  int rank_;
  std::vector<Node*> nodes_;
};

/// Whether `user` is seen to repeat the elements of `value`, which would then be computed again.
bool is_broadcast_by(const Node& value, const Node& user);

}  // namespace tilecast

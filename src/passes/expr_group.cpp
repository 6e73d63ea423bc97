// Gathers elementwise nodes into one expression over the nodes that feed them.
#include "passes/expr_group.h"

#include <algorithm>

#include "layout/strided_loop.h"
#include "ops/elementwise.h"
#include "tensor/values.h"

namespace tilecast {

Expr ExprGroup::read(Node* node) {
  if (node->is_constant() && node->rank() <= rank_) {
    const Tensor& value = node->fact.constant;
    if (value.numel() == 1) {
      return is_floating(value.dtype()) ? Expr::constant(value.dtype(), to_doubles(value)[0])
                                        : Expr::integer(value.dtype(), to_integers(value)[0]);
    }
  }
  const auto index = static_cast<int>(std::ranges::find(nodes_, node) - nodes_.begin());
  if (index == count(nodes_)) nodes_.push_back(node);
  return Expr::input(first_input_ + index, node->dtype());
}

Expr ExprGroup::read(const Expr& expr, std::span<Node* const> nodes,
                     const std::optional<Expr>& head) {
  std::vector<Expr> args;
  if (head) args.push_back(*head);
  for (Node* node : nodes) args.push_back(read(node));
  return expr.substitute(args);
}

Expr ExprGroup::read_with(const Node& node, const Node* inner, const Expr& value) {
  std::vector<Expr> args;
  args.reserve(node.inputs.size());
  for (Node* input : node.inputs) args.push_back(input == inner ? value : read(input));
  return node.op.as<Elementwise>()->expr.substitute(args);
}

std::vector<Node*> ExprGroup::inputs(std::span<Node* const> own) const {
  std::vector<Node*> all(own.begin(), own.end());
  all.append_range(nodes_);
  return all;
}

bool ExprGroup::fits(const Expr& expr) const {
  // Room for the output and a kernel's own operands; and a bound on the time that merging takes.
  constexpr int kMostInputs = kMaxOperands - 4;
  constexpr int kMostInstructions = 96;
  return count(nodes_) <= kMostInputs && count(expr.code()) <= kMostInstructions;
}

bool is_broadcast_by(const Node& value, const Node& user) {
  const Shape& whole = user.shape();
  const Shape part = Shape::filled(whole.size() - value.shape().size(), 1) + value.shape();
  return !std::ranges::equal(part, whole, [](Dim a, Dim b) { return a != 1 || b == 1; });
}

}  // namespace tilecast

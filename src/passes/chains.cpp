// Makes one pass of any chain of elementwise operators.
#include <algorithm>

#include "ops/elementwise.h"
#include "passes/expr_group.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

/// The most axes that an input other than a constant has. Constants with no more do not set the
/// rank.
int variable_rank(const Node& node) {
  int rank = 0;
  for (const Node* input : node.inputs) {
    if (!input->is_constant()) rank = std::max(rank, input->rank());
  }
  return rank;
}

Node* inline_producer(const Match& m, Patch& p) {
  const Node& node = *m.root();
  for (Node* inner : node.inputs) {
    const auto* producer = inner->op.as<Elementwise>();
    if (producer == nullptr || !inner->only_used_by(&node) || is_broadcast_by(*inner, node)) {
      continue;
    }
    ExprGroup group(0, variable_rank(*inner));
    const Expr value = group.read(producer->expr, inner->inputs);
    const Expr expr = group.read_with(node, inner, value);
    if (group.fits(expr) && !group.inputs().empty()) {
      return p.add(Elementwise{expr}, group.inputs());
    }
  }
  return nullptr;
}

/// Constants of one element go into the expression, and a repeated input is read once.
Node* inline_scalars(const Match& m, Patch& p) {
  const Node& node = *m.root();
  ExprGroup group(0, variable_rank(node));
  const Expr expr = group.read(node.op.as<Elementwise>()->expr, node.inputs);
  const std::vector<Node*> inputs = group.inputs();
  if (inputs.empty() || inputs.size() == node.inputs.size()) return nullptr;
  return p.add(Elementwise{expr}, inputs);
}

}  // namespace

std::vector<Rule> chain_rules() {
  return {{"chains", op<Elementwise>(), inline_producer},
          {"chains", op<Elementwise>(), inline_scalars}};
}

}  // namespace tilecast

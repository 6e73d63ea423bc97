// Makes one product of those that share their left operand, as Q, K and V do.
#include <algorithm>

#include "expr/formulas.h"
#include "kernels/epilogue.h"
#include "ops/assemble.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

const Expr& add_bias() {
  static const Expr expr = no_epilogue() + Expr::input(1, DType::float32);
  return expr;
}

/// A product of `x` and a constant matrix, with at most a bias, whose result stays inside the
/// graph.
bool is_projection_of(const Node* x, const Node& node) {
  const auto* op = node.op.as<MatMul>();
  if (op == nullptr || op->packed_columns != 0 || node.inputs[0] != x ||
      node.dtype() != DType::float32 || node.users.empty() || node.pins > 0 ||
      !node.inputs[1]->is_constant() || node.inputs[1]->rank() != 2) {
    return false;
  }
  if (node.inputs.size() == 2) return op->epilogue == no_epilogue();
  const Node* bias = node.inputs.back();
  const bool adds =
      op->epilogue == add_bias() || op->epilogue == Expr::input(1, DType::float32) + no_epilogue();
  return adds && node.inputs.size() == 3 && bias->is_constant() &&
         bias->shape() == Shape{node.inputs[1]->shape()[1]};
}

Node* merge_siblings(const Match& m, Patch& p) {
  Node* root = m.root();
  Node* x = root->inputs[0];
  if (!is_projection_of(x, *root)) return nullptr;
  std::vector<Node*> siblings{root};
  for (Node* user : x->users) {
    const bool joins = user != root && is_projection_of(x, *user) &&
                       user->inputs[1]->dtype() == root->inputs[1]->dtype() &&
                       user->inputs[1]->shape()[0] == root->inputs[1]->shape()[0];
    if (joins && user->inputs[1] != x && user->inputs.back() != x) siblings.push_back(user);
  }
  if (siblings.size() < 2) return nullptr;

  std::vector<Node*> weights;
  std::vector<Node*> biases;
  bool biased = false;
  for (const Node* sibling : siblings) {
    const Dim columns = weights.emplace_back(sibling->inputs[1])->shape()[1];
    biased |= sibling->inputs.size() == 3;
    biases.push_back(sibling->inputs.size() == 3
                         ? sibling->inputs[2]
                         : p.add(Expand{}, {p.scalar(0, DType::float32), p.list({columns})}));
  }
  std::vector<Node*> inputs{x, p.add(Concat{1}, weights)};
  if (biased) inputs.push_back(p.add(Concat{0}, biases));
  Node* merged = p.add(MatMul{.epilogue = biased ? add_bias() : no_epilogue()}, inputs);

  Node* first = nullptr;
  Dim start = 0;
  for (Node* sibling : siblings) {
    const Dim end = start + sibling->inputs[1]->shape()[1];
    Node* part = p.slice(merged, -1, std::exchange(start, end), end);
    if (sibling == root) {
      first = part;
    } else {
      p.replace_too(sibling, part);
    }
  }
  return first;
}

}  // namespace

std::vector<Rule> sibling_product_rules() { return {{"qkv", op<MatMul>(), merge_siblings}}; }

}  // namespace tilecast

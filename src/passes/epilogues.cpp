// Moves bias, residual, activation and any other elementwise work into the product before it.
#include "kernels/epilogue.h"
#include "ops/elementwise.h"
#include "passes/expr_group.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

Node* fuse_epilogue(const Match& m, Patch& p) {
  const Node& node = *m.root();
  if (node.dtype() != DType::float32) return nullptr;
  for (Node* product : node.inputs) {
    if (!product->op || product->op.epilogue() == nullptr || product->dtype() != DType::float32) {
      continue;
    }
    if (!product->only_used_by(&node)) {
      p.decline(fmt::format("\"{}\" is needed elsewhere too", product->fact.name));
    } else if (is_broadcast_by(*product, node)) {
      p.decline(fmt::format("\"{}\" is broadcast", product->fact.name));
    } else {
      const std::span<Node* const> inputs = product->inputs;
      ExprGroup group(1, product->rank());
      const Expr before = group.read(*product->op.epilogue(),
                                     inputs.subspan(Op::kInputsBeforeEpilogue), no_epilogue());
      const Expr after = group.read_with(node, product, before);
      if (!group.fits(after)) return p.decline("the epilogue would be too large");
      return p.add(product->op.with_epilogue(after),
                   group.inputs(inputs.first(Op::kInputsBeforeEpilogue)));
    }
  }
  return nullptr;
}

}  // namespace

std::vector<Rule> epilogue_rules() { return {{"epilogue", op<Elementwise>(), fuse_epilogue}}; }

}  // namespace tilecast

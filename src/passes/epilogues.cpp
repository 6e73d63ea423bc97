// Moves bias, residual, activation and any other elementwise work into the product before it.
#include "kernels/epilogue.h"
#include "ops/elementwise.h"
#include "passes/expr_group.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

Node* fuse_epilogue(const Match& m, Patch& p) {
  const Node& node = *m.root();
  for (Node* product : node.inputs) {
    if (!product->op || product->op.epilogue() == nullptr) continue;
    // Integer sums may become any dtype. Others are finished where they lie, as float32.
    const Expr sum = bare_product(*product->op.epilogue());
    const bool stays_float32 = product->dtype() == DType::float32 && node.dtype() == DType::float32;
    if (sum.dtype() != DType::int32 && !stays_float32) continue;
    if (!product->only_used_by(&node)) {
      p.decline(fmt::format("\"{}\" is needed elsewhere too", product->fact.name));
    } else if (is_broadcast_by(*product, node)) {
      p.decline(fmt::format("\"{}\" is broadcast", product->fact.name));
    } else {
      const std::span<Node* const> inputs = product->inputs;
      ExprGroup group(1, product->rank());
      const Expr before =
          group.read(*product->op.epilogue(), inputs.subspan(Op::kInputsBeforeEpilogue), sum);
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

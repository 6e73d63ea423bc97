// Multiplies by denormal constants in float64, which gives the same bits. In float32 such a product
// takes an Intel CPU over a hundred cycles.
#include <algorithm>
#include <cmath>

#include "expr/formulas.h"
#include "ops/normalize.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

/// Whether a constant has so many denormals that they cost more than widening does.
bool is_denormal(const Node* x) {
  constexpr int64_t kOneIn = 256;
  if (!x->is_constant() || x->dtype() != DType::float32) return false;
  const Tensor dense = x->fact.constant.contiguous();
  const auto denormals =
      std::ranges::count_if(std::span(dense.data<float>(), dense.numel()),
                            [](float value) { return std::fpclassify(value) == FP_SUBNORMAL; });
  return denormals > 0 && denormals * kOneIn >= dense.numel();
}

Rule widen_products() {
  const Pattern x = any();
  const Pattern factor = any_constant();
  return {"denormals", x * factor, [=](const Match& m, Patch& p) -> Node* {
            if (!is_denormal(m[factor])) return nullptr;
            return p.map({m[x], p.cast(m[factor], DType::float64)}, [](std::span<const Expr> in) {
              return (in[0].cast(DType::float64) * in[1]).cast(DType::float32);
            });
          }};
}

/// Leaves the scale to the other rule.
Node* separate_scale(const Match& m, Patch& p) {
  const std::vector<Node*>& inputs = m.root()->inputs;
  if (inputs.size() < 2 || m.root()->op.as<Normalize>()->adds ||
      m.root()->dtype() != DType::float32 || !is_denormal(inputs[1])) {
    return nullptr;
  }
  Node* scaled = p.apply(Fn::mul, {p.add(m.root()->op, {inputs[0]}), inputs[1]});
  return inputs.size() == 2 ? scaled : p.apply(Fn::add, {scaled, inputs[2]});
}

}  // namespace

std::vector<Rule> denormal_rules() {
  return {widen_products(), {"denormals", op<Normalize>(), separate_scale}};
}

}  // namespace tilecast

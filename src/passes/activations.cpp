// Recognises the activations that exporters write out as formulas.
#include <cmath>
#include <numbers>

#include "expr/formulas.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

/// A rule that puts `function` of `x` in the place of `pattern`.
Rule activation(std::string_view name, const Pattern& x, const Pattern& pattern,
                Expr (*function)(const Expr&)) {
  return {name, pattern, [=](const Match& m, Patch& p) -> Node* {
            if (m[x]->dtype() != DType::float32) return p.decline("it is not float32");
            // A constant of one element may still add axes.
            if (m.root()->shape().size() != m[x]->shape().size()) return nullptr;
            return p.map({m[x]}, [&](std::span<const Expr> in) { return function(in[0]); });
          }};
}

Rule exact_gelu() {
  using std::numbers::sqrt2;
  const Pattern x = any();
  const Pattern gate = call(Fn::erf, {(x / sqrt2) | (x * (1 / sqrt2))}) + 1.0;
  return activation("gelu", x, product_of(x, gate, 0.5),
                    [](const Expr& v) { return Expr::apply(Fn::gelu, {v}); });
}

Rule approximate_gelu() {
  const Pattern x = any();
  const double scale = std::sqrt(2 / std::numbers::pi);
  const Pattern cube = call(Fn::pow, {x, 3.0}) | (x * x * x);
  const Pattern inner =
      ((x + cube * 0.044715) * scale) | product_of(x, scale, product_of(x, x, 0.044715) + 1.0);
  return activation("gelu", x, product_of(x, call(Fn::tanh, {inner}) + 1.0, 0.5), tanh_gelu);
}

Rule swish() {
  const Pattern x = any();
  return activation("silu", x, x * call(Fn::sigmoid, {x}), silu);
}

}  // namespace

std::vector<Rule> activation_rules() { return {exact_gelu(), approximate_gelu(), swish()}; }

}  // namespace tilecast

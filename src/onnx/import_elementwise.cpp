// Importers of arithmetic, comparisons, logic, activations and casts.
#include <limits>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "onnx/node_importer.h"

namespace tilecast::onnx {
namespace {

using Args = std::span<const Expr>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Before opset 7, the second may be told at which axis of the first it starts.
std::vector<Node*> operands(NodeImporter& n) {
  std::vector<Node*> inputs = n.inputs();
  if (n.opset() >= 7 || inputs.size() != 2 || !n.flag("broadcast") || !n.has("axis")) return inputs;
  const int rank = n.term(1).rank();
  const int end = n.term(0).rank() - normalize_axis(n.integer("axis"), n.term(0).rank());
  return {inputs[0], n.term(1).unsqueeze(axes_from(rank, end))};
}

Importer primitive(Fn fn) {
  return {[fn](NodeImporter& n) { return n.apply(fn, operands(n)); }};
}

/// A comparison, with its operands the other way round.
Importer mirrored(Fn fn) {
  return {[fn](NodeImporter& n) {
    const std::vector<Node*> inputs = operands(n);
    return n.apply(fn, {inputs.rbegin(), inputs.rend()});
  }};
}

Node* apply_formula(NodeImporter& n, const auto& formula) {
  return n.map({n.input(0)}, [&](Args x) { return formula(x[0]); });
}

Importer unary(Expr (*formula)(const Expr&)) {
  return {[formula](NodeImporter& n) { return apply_formula(n, formula); }};
}

Node* fold_inputs(NodeImporter& n, Fn fn) {
  const std::vector<Node*> inputs = n.inputs();
  Node* result = inputs[0];
  for (Node* next : std::span(inputs).subspan(1)) result = n.apply(fn, {result, next});
  return result;
}

Importer variadic(Fn fn) {
  return {[fn](NodeImporter& n) { return fold_inputs(n, fn); }};
}

Node* mean(NodeImporter& n) {
  Node* sum = fold_inputs(n, Fn::add);
  return n.apply(Fn::div, {sum, n.scalar(count(n.inputs()), sum->dtype())});
}

Node* power(NodeImporter& n) {
  Node* base = n.input(0);
  Node* exponent = n.input(1);
  // An integer to a fractional power is computed in floating point, and then truncated.
  const bool mixed = !is_floating(base->dtype()) && is_floating(exponent->dtype());
  const DType dtype = base->dtype() == exponent->dtype() ? base->dtype()
                      : mixed                            ? DType::float64
                                                         : compute_dtype(base->dtype());
  return n.cast(n.apply(Fn::pow, {n.cast(base, dtype), n.cast(exponent, dtype)}), base->dtype());
}

Node* clip(NodeImporter& n) {
  Node* x = n.input(0);
  const auto bound = [&](Fn fn, std::string_view attribute, int index) {
    Node* limit =
        n.has(attribute) ? n.scalar(n.real(attribute, 0), x->dtype()) : n.optional_input(index);
    if (limit != nullptr) x = n.apply(fn, {x, limit->rank() == 0 ? limit : n.reshape(limit, {})});
  };
  bound(Fn::max, "min", 1);
  bound(Fn::min, "max", 2);
  return x;
}

Node* is_inf(NodeImporter& n) {
  const bool negative = n.flag("detect_negative", true);
  const bool positive = n.flag("detect_positive", true);
  return apply_formula(n, [&](const Expr& x) {
    if (negative && positive) return equal(Expr::apply(Fn::abs, {x}), x.like(kInfinity));
    return negative || positive ? equal(x, x.like(positive ? kInfinity : -kInfinity)) : less(x, x);
  });
}

Node* cast_to(NodeImporter& n, DType dtype) {
  // Both concern 8-bit floats alone.
  n.ignore("saturate");
  n.ignore("round_mode");
  return n.cast(n.input(0), dtype);
}

Term gelu(NodeImporter& n, const Term& x) {
  return n.choice("approximate", {"none", "tanh"}) == 1
             ? x.map([](const Expr& v) { return tanh_gelu(v); })
             : x.apply(Fn::gelu);
}

Node* prelu(NodeImporter& n) {
  Term slope = n.term(1);
  // Before opset 7, a list has a slope for each channel.
  if (n.opset() < 7 && slope.rank() == 1) {
    slope = slope.unsqueeze(axes_from(1, n.term(0).rank() - 1));
  }
  return n.map({n.input(0), slope}, [](Args x) { return leaky_relu(x[0], x[1]); });
}

Node* selu(NodeImporter& n) {
  const double alpha = n.real("alpha", 1.67326319217681884765625);
  const double gamma = n.real("gamma", 1.05070102214813232421875);
  return apply_formula(n, [&](const Expr& x) {
    return rounded_once(x, [&](const Expr& v) { return elu(v, alpha) * gamma; });
  });
}

Node* shrink(NodeImporter& n) {
  const Term x = is_floating(n.input(0)->dtype()) ? n.term(0) : n.term(0).cast(DType::float64);
  const double bias = n.real("bias", 0);
  const double bound = n.real("lambd", 0.5);
  return select(x < -bound, x + bias, select(bound < x, x - bias, 0)).cast(n.input(0)->dtype());
}

Term swish(NodeImporter& n, const Term& x) {
  const double alpha = n.real("alpha", 1);
  return alpha == 1 ? x.apply(Fn::silu) : x * (x * alpha).apply(Fn::sigmoid);
}

/// An activation that is rounded once, after it has been multiplied by a second input if `gates`.
Importer activation(Term (*activate)(NodeImporter&, const Term&), bool gates) {
  return {[=](NodeImporter& n) -> Node* {
    const Term y = activate(n, n.term(0).widened());
    return (gates ? y * n.term(1).widened() : y).cast(n.input(0)->dtype());
  }};
}

Importer with_alpha(Expr (*formula)(const Expr&, double)) {
  return {[formula](NodeImporter& n) {
    return apply_formula(n, [&](const Expr& x) { return formula(x, n.real("alpha", 1)); });
  }};
}

}  // namespace

void add_elementwise_importers(ImporterTable& table) {
  using N = NodeImporter;
  table.insert({
      {"Abs", primitive(Fn::abs)},
      {"Acos", unary(arc_cos)},
      {"Acosh", unary(arc_cosh)},
      {"Add", primitive(Fn::add)},
      {"And", primitive(Fn::bit_and)},
      {"Asin", unary(arc_sin)},
      {"Asinh", unary(arc_sinh)},
      {"Atan", primitive(Fn::atan)},
      {"Atanh", unary(arc_tanh)},
      {"BitwiseAnd", primitive(Fn::bit_and)},
      {"BitwiseNot", unary(invert)},
      {"BitwiseOr", primitive(Fn::bit_or)},
      {"BitwiseXor", primitive(Fn::bit_xor)},
      {"Cast", {[](N& n) { return cast_to(n, dtype_of(n.integer("to"))); }, 6}},
      {"CastLike", {[](N& n) { return cast_to(n, n.input(1)->dtype()); }}},
      {"Ceil", primitive(Fn::ceil)},
      {"Celu", with_alpha(celu)},
      {"Clip", {clip}},
      {"Cos", primitive(Fn::cos)},
      {"Cosh", unary(hyperbolic_cos)},
      {"Div", primitive(Fn::div)},
      {"Elu", with_alpha(elu)},
      {"Equal", primitive(Fn::equal)},
      {"Erf", primitive(Fn::erf)},
      {"Exp", primitive(Fn::exp)},
      {"Expm1", unary(exp_minus_one)},
      {"Floor", primitive(Fn::floor)},
      {"GeGLU", activation(gelu, true)},
      {"Gelu", {[](N& n) { return gelu(n, n.term(0)); }}},
      {"Greater", mirrored(Fn::less)},
      {"GreaterOrEqual", mirrored(Fn::less_equal)},
      {"HardSigmoid", {[](N& n) {
         return apply_formula(n, [&](const Expr& x) {
           return hard_sigmoid(x, n.real("alpha", 0.2), n.real("beta", 0.5));
         });
       }}},
      {"HardSwish", unary(hard_swish)},
      {"IsInf", {is_inf}},
      {"IsNaN", unary(is_nan)},
      {"LeakyRelu", {[](N& n) {
         return apply_formula(
             n, [&](const Expr& x) { return leaky_relu(x, x.like(n.real("alpha", 0.01))); });
       }}},
      {"Less", primitive(Fn::less)},
      {"LessOrEqual", primitive(Fn::less_equal)},
      {"Log", primitive(Fn::log)},
      {"Log1p", primitive(Fn::log1p)},
      {"Max", variadic(Fn::max)},
      {"Mean", {mean}},
      {"Min", variadic(Fn::min)},
      {"Mish", unary(mish)},
      {"Mod", {[](N& n) { return n.apply(n.flag("fmod") ? Fn::fmod : Fn::mod, n.inputs()); }}},
      {"Mul", primitive(Fn::mul)},
      {"Neg", primitive(Fn::neg)},
      {"Not", unary(invert)},
      {"Or", primitive(Fn::bit_or)},
      {"Pow", {power}},
      {"PRelu", {prelu, 6}},
      {"Reciprocal", unary(reciprocal)},
      {"Relu", unary(relu)},
      {"Round", primitive(Fn::round)},
      {"Selu", {selu, 6}},
      {"Shrink", {shrink}},
      {"Sigmoid", primitive(Fn::sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", primitive(Fn::sin)},
      {"Sinh", unary(hyperbolic_sin)},
      {"Softplus", unary(softplus)},
      {"Softsign", unary(softsign)},
      {"Sqrt", primitive(Fn::sqrt)},
      {"Sub", primitive(Fn::sub)},
      {"Sum", variadic(Fn::add)},
      {"SwiGLU", activation(swish, true)},
      {"Swish", activation(swish, false)},
      {"Tan", unary(tangent)},
      {"Tanh", primitive(Fn::tanh)},
      {"ThresholdedRelu", with_alpha(threshold)},
      {"Where", primitive(Fn::select)},
      {"Xor", primitive(Fn::bit_xor)},
  });
}

}  // namespace tilecast::onnx

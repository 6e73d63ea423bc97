// Importers of arithmetic, comparisons, logic, activations and casts.
#include <limits>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "onnx/node_importer.h"
#include "ops/views.h"

namespace tilecast::onnx {
namespace {

using Args = std::span<const Expr>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Importer primitive(Fn fn) {
  return {[fn](NodeImporter& n) { return n.apply(fn, n.inputs()); }};
}

/// A comparison, with its operands the other way round.
Importer mirrored(Fn fn) {
  return {[fn](NodeImporter& n) { return n.apply(fn, {n.input(1), n.input(0)}); }};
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

Node* gelu(NodeImporter& n) {
  const bool approximate = n.choice("approximate", {"none", "tanh"}) == 1;
  return approximate ? apply_formula(n, tanh_gelu) : n.apply(Fn::gelu, {n.input(0)});
}

Node* dropout(NodeImporter& n) {
  n.ignore("ratio");
  n.ignore("seed");
  n.optional_input(1);
  if (const Node* training = n.optional_input(2)) {
    check_supported(training->is_constant() && !*training->fact.constant.data<bool>(),
                    "training mode is not supported");
  }
  if (n.wants_output(1)) {
    Node* kept = n.scalar(1, n.opset() < 10 ? n.input(0)->dtype() : DType::boolean);
    n.set_output(1, n.add(Expand{}, {kept, n.add(ShapeOf{}, {n.input(0)})}));
  }
  return n.input(0);
}

}  // namespace

void add_elementwise_importers(ImporterTable& table) {
  using N = NodeImporter;
  table.insert({
      {"Abs", primitive(Fn::abs)},
      {"Add", primitive(Fn::add)},
      {"And", primitive(Fn::bit_and)},
      {"BitwiseAnd", primitive(Fn::bit_and)},
      {"BitwiseNot", unary(invert)},
      {"BitwiseOr", primitive(Fn::bit_or)},
      {"BitwiseXor", primitive(Fn::bit_xor)},
      {"Cast", {[](N& n) { return cast_to(n, dtype_of(n.integer("to"))); }, 6}},
      {"CastLike", {[](N& n) { return cast_to(n, n.input(1)->dtype()); }}},
      {"Ceil", primitive(Fn::ceil)},
      {"Clip", {clip}},
      {"Cos", primitive(Fn::cos)},
      {"Div", primitive(Fn::div)},
      {"Dropout", {dropout, 7}},
      {"Elu", {[](N& n) {
         return apply_formula(n, [&](const Expr& x) { return elu(x, n.real("alpha", 1)); });
       }}},
      {"Equal", primitive(Fn::equal)},
      {"Erf", primitive(Fn::erf)},
      {"Exp", primitive(Fn::exp)},
      {"Floor", primitive(Fn::floor)},
      {"Gelu", {gelu}},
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
      {"Mod", {[](N& n) { return n.apply(n.flag("fmod") ? Fn::fmod : Fn::mod, n.inputs()); }}},
      {"Mul", primitive(Fn::mul)},
      {"Neg", primitive(Fn::neg)},
      {"Not", unary(invert)},
      {"Or", primitive(Fn::bit_or)},
      {"Pow", {power}},
      {"PRelu",
       {[](N& n) {
          return n.map({n.input(0), n.input(1)}, [](Args x) { return leaky_relu(x[0], x[1]); });
        },
        7}},
      {"Reciprocal", unary(reciprocal)},
      {"Relu", unary(relu)},
      {"Round", primitive(Fn::round)},
      {"Sigmoid", primitive(Fn::sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", primitive(Fn::sin)},
      {"Softplus", unary(softplus)},
      {"Sqrt", primitive(Fn::sqrt)},
      {"Sub", primitive(Fn::sub)},
      {"Sum", variadic(Fn::add)},
      {"Tanh", primitive(Fn::tanh)},
      {"Where", primitive(Fn::select)},
      {"Xor", primitive(Fn::bit_xor)},
  });
}

}  // namespace tilecast::onnx

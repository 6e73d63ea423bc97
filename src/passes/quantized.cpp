// Turns the pairs of QuantizeLinear and DequantizeLinear around operators into work on bytes.
#include "graph/quantized.h"

#include <algorithm>

#include "expr/quantization.h"
#include "ops/assemble.h"
#include "ops/elementwise.h"
#include "ops/linear_quantization.h"
#include "ops/pool.h"
#include "ops/views.h"
#include "passes/expr_group.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

using Args = std::span<const Expr>;
constexpr std::string_view kName = "quantized";

Pattern operator_that(bool (*test)(const Node&)) { return Pattern::inner(test, {}); }

bool is_dequantized(const Node* x) { return x->op.as<DequantizeLinear>() != nullptr; }
bool is_elementwise(const Node* x) { return x->op.as<Elementwise>() != nullptr; }
bool has_one_scale(const Node* x) { return x->inputs[1]->rank() == 0 && x->inputs[2]->rank() == 0; }
bool has_ordinary_scale(const Node* x) {
  return is_ordinary_scale(scalar_value(*x->inputs[1]).value_or(0));
}

/// The uint8 that `x` is the int8 form of, or null.
Node* unsigned_source(const Node* x) {
  static const Expr to_signed = flip_sign(Expr::input(0, DType::uint8));
  const auto* map = x->op.as<Elementwise>();
  return map != nullptr && map->expr == to_signed ? x->inputs[0] : nullptr;
}

bool is_max_pool(const Node& node) {
  const auto* pool = node.op.as<Pool>();
  return pool != nullptr && pool->kind == Pool::Kind::max;
}

/// Whether each element of the result is one of input 0.
bool picks_elements(const Node& node) {
  return is_max_pool(node) ||
         (node.op.moves(0) && !node.op.moves(1) && node.op.as<Expand>() == nullptr);
}

Node* with_first_input(Patch& p, const Node& node, Node* first) {
  std::vector<Node*> inputs = node.inputs;
  inputs[0] = first;
  return p.add(node.op, inputs);
}

/// The kernels take activations unsigned. The change of sign sinks until it meets its inverse.
Node* make_unsigned(const Match& m, Patch& p) {
  const Node& node = *m.root();
  const std::vector<Node*>& in = node.inputs;
  if (node.op.as<QuantizeLinear>() != nullptr && node.dtype() == DType::int8) {
    return flip_sign(p, p.add(node.op, {in[0], in[1], flip_sign(p, in[2])}));
  }
  Node* source = unsigned_source(in[0]);
  if (source == nullptr) return nullptr;
  if (is_dequantized(&node)) return p.add(node.op, {source, in[1], flip_sign(p, in[2])});
  if (picks_elements(node)) return flip_sign(p, with_first_input(p, node, source));
  const auto* map = node.op.as<Elementwise>();
  return map != nullptr && map->expr == flip_sign(Expr::input(0, DType::int8)) ? source : nullptr;
}

/// Views, gathers and max pooling take the integers, and dequantising comes after them.
Node* dequantize_later(const Match& m, Patch& p) {
  const Node& node = *m.root();
  const Node* x = node.inputs[0];
  if (!is_dequantized(x) || (is_max_pool(node) && !has_ordinary_scale(x))) return nullptr;
  if (has_one_scale(x)) return with_first_input(p, *x, with_first_input(p, node, x->inputs[0]));
  if (node.op.as<Transpose>() == nullptr || !x->inputs[0]->is_constant()) return nullptr;
  std::vector<Node*> inputs;
  for (Node* input : x->inputs) {
    const Shape shape = Shape::filled(x->rank() - input->shape().size(), 1) + input->shape();
    if (!is_known(shape)) return nullptr;
    inputs.push_back(p.add(node.op, {p.reshape(input, shape)}));
  }
  return p.add(x->op, inputs);
}

/// Quantising undoes its inverse, and goes to each piece of a concatenation.
Node* quantize_sooner(const Match& m, Patch& p) {
  const Node& node = *m.root();
  const Node* x = node.inputs[0];
  if (!has_one_scale(&node)) return nullptr;
  if (x->op.as<Concat>() != nullptr && x->only_used_by(&node) &&
      std::ranges::any_of(x->inputs, is_dequantized)) {
    std::vector<Node*> pieces = x->inputs;
    for (Node*& piece : pieces) piece = with_first_input(p, node, piece);
    return p.add(x->op, pieces);
  }
  const auto is_same = [&](int i) {
    const std::optional<double> value = scalar_value(*node.inputs[i]);
    return value && value == scalar_value(*x->inputs[i]);
  };
  const bool undoes = is_dequantized(x) && x->dtype() == DType::float32 && has_one_scale(x) &&
                      x->inputs[0]->dtype() == node.dtype() && has_ordinary_scale(x) &&
                      is_same(1) && is_same(2);
  return undoes ? x->inputs[0] : nullptr;
}

Node* as_elementwise(Patch& p, const Node& node) {
  const auto formula = is_dequantized(&node) ? dequantize_linear : quantize_linear;
  return p.map(node.inputs, [&](Args x) { return formula(x[0], x[1], x[2]); });
}

/// The weights that no product has taken as integers become floats, and what follows them folds.
Node* fold_rest(const Match& m, Patch& p) {
  const Node& node = *m.root();
  Node* folded = is_dequantized(&node) ? as_elementwise(p, node) : p.add(node.op, node.inputs);
  return folded->is_constant() ? folded : nullptr;
}

/// Each user dequantises for itself, since that costs less than reading floats.
Node* inline_dequantizing(const Match& m, Patch& p) {
  const Node& node = *m.root();
  for (Node* x : node.inputs) {
    if (!is_dequantized(x) || is_broadcast_by(*x, node)) continue;
    ExprGroup group(0, 0);
    const Expr values = group.read(x->inputs[0]);
    const Expr scale = group.read(x->inputs[1]);
    const Expr zero = group.read(x->inputs[2]);
    const Expr expr = group.read_with(node, x, dequantize_linear(values, scale, zero));
    if (group.fits(expr) && !group.inputs().empty())
      return p.add(Elementwise{expr}, group.inputs());
  }
  return nullptr;
}

/// As an elementwise operator, either can join the chain or the product before it.
Node* join_producer(const Match& m, Patch& p) {
  const Node& node = *m.root();
  const Node* x = node.inputs[0];
  const auto inlines_it = [](const Node* user) {
    return is_elementwise(user) || user->op.as<QuantizeLinear>() != nullptr;
  };
  if (is_dequantized(&node) && std::ranges::any_of(node.users, inlines_it)) return nullptr;
  const bool joins = is_dequantized(x) || (is_elementwise(x) && x->only_used_by(&node));
  return joins ? as_elementwise(p, node) : nullptr;
}

}  // namespace

std::vector<Rule> quantized_flow_rules() {
  return {{kName, Pattern::inner(nullptr, {any()}), make_unsigned},
          {kName, operator_that(picks_elements), dequantize_later},
          {kName, op<QuantizeLinear>(), quantize_sooner}};
}

std::vector<Rule> quantized_constant_rules() {
  const auto reads_constants = [](const Node& node) {
    return !node.inputs.empty() && std::ranges::all_of(node.inputs, &Node::is_constant);
  };
  return {{kName, operator_that(reads_constants), fold_rest}};
}

std::vector<Rule> quantized_chain_rules() {
  return {{kName, op<Elementwise>(), inline_dequantizing},
          {kName, op<QuantizeLinear>() | op<DequantizeLinear>(), join_producer}};
}

}  // namespace tilecast

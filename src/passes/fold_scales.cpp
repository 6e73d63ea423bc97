// Folds constant scales, batch normalisation among them, into weights and one bias.
#include <algorithm>
#include <cmath>

#include "layout/axes.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// A float32 convolution or matrix product with constant weights and no epilogue yet.
Pattern weighted() {
  const auto test = [](const Node& node) {
    return (node.op.as<Conv>() != nullptr || node.op.as<MatMul>() != nullptr) &&
           node.inputs[1]->dtype() == DType::float32 && node.inputs[1]->rank() >= 2 &&
           node.rank() >= 1 && node.op.epilogue()->code().size() == 1;
  };
  return Pattern::inner(test, {any(), any_constant()});
}

/// Whether `constant` has one value for each output channel of `product`, or one for all.
bool is_per_channel(const Node* constant, const Node* product) {
  const int from_end = product->op.as<Conv>() != nullptr ? product->rank() - 1 : 1;
  const Tensor& value = constant->fact.constant;
  if (value.dim() > product->rank()) return false;
  return value.numel() == 1 ||
         (value.dim() >= from_end && value.shape()[value.dim() - from_end] == value.numel() &&
          product->shape()[product->rank() - from_end] == value.numel());
}

bool is_below(const Node* constant, double bound) {
  return std::ranges::all_of(to_doubles(constant->fact.constant),
                             [&](double value) { return std::abs(value) < bound; });
}

Rule merge_biases() {
  const Pattern product = weighted();
  const Pattern bias = any_constant();
  const Pattern added = any_constant();
  const Pattern taken = any_constant();
  const Pattern biased = product + bias;
  return {"fold_scales", (biased + added) | ((biased | product) - taken),
          [=](const Match& m, Patch& p) -> Node* {
            Node* term = m[added] != nullptr ? m[added] : m[taken];
            if (!is_per_channel(term, m[product])) return nullptr;
            if (m[bias] != nullptr && !is_per_channel(m[bias], m[product])) return nullptr;
            // Adding a huge number and taking it off again is a way to round.
            if (!is_below(term, 0x1p20)) return p.decline("the term is huge or not finite");
            if (m[taken] != nullptr) term = p.apply(Fn::neg, {term});
            if (m[bias] != nullptr) term = p.apply(Fn::add, {m[bias], term});
            return p.apply(Fn::add, {m[product], term});
          }};
}

Rule scale_weights() {
  const Pattern product = weighted();
  const Pattern bias = any_constant();
  const Pattern scale = any_constant();
  return {
      "fold_scales", ((product + bias) | product) * scale, [=](const Match& m, Patch& p) -> Node* {
        if (!is_per_channel(m[scale], m[product])) return nullptr;
        if (m[bias] != nullptr && !is_per_channel(m[bias], m[product])) return nullptr;
        // Beyond this, a weight or a bias could overflow where the scaled result does not.
        if (!is_below(m[scale], 0x1p30)) return p.decline("the scale is huge or not finite");
        Node* weights = m[product]->inputs[1];
        const int trailing = m[product]->op.as<Conv>() != nullptr ? weights->rank() - 1 : 0;
        Node* factors = p.reshape(m[scale], Shape{-1} + Shape::filled(trailing, 1));
        Node* scaled =
            p.add(m[product]->op, {m[product]->inputs[0], p.apply(Fn::mul, {weights, factors})});
        if (m[bias] == nullptr) return scaled;
        return p.apply(Fn::add, {scaled, p.apply(Fn::mul, {m[bias], m[scale]})});
      }};
}

}  // namespace

std::vector<Rule> scale_folding_rules() { return {merge_biases(), scale_weights()}; }

}  // namespace tilecast

// Recognises attention, and moves its scales and masks into its kernel.
#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "expr/formulas.h"
#include "kernels/epilogue.h"
#include "layout/strided_loop.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/views.h"
#include "passes/expr_group.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

bool is_plain_product(const Node& node) {
  return node.op.as<MatMul>() != nullptr && node.inputs[1]->dtype() == DType::float32 &&
         node.op.epilogue()->code().size() == 1 && node.inputs[0]->rank() >= 2 &&
         node.inputs[1]->rank() >= 2;
}

/// The nodes from the product of Q and K up to `scores`, each needed only by the next.
/// Empty if there is no such product.
std::vector<Node*> path_to_product(Node* scores, const Node* user, int depth = 0) {
  constexpr int kLongest = 8;
  if (!scores->only_used_by(user) || depth > kLongest) return {};
  if (is_plain_product(*scores) && !scores->inputs[1]->is_constant()) return {scores};
  if (scores->op.as<Elementwise>() == nullptr) return {};
  for (Node* input : scores->inputs) {
    std::vector<Node*> path = path_to_product(input, scores, depth + 1);
    if (path.empty()) continue;
    path.push_back(scores);
    return path;
  }
  return {};
}

Rule attention() {
  const Pattern scores = any();
  const Pattern weights = op<Softmax>({scores}, [](const Softmax& s) { return !s.logarithm; });
  const Pattern guarded =
      call(Fn::select, {formula(is_nan(Expr::input(0, DType::float32)), {weights}), 0.0, weights});
  const Pattern v = any();
  return {"attention", Pattern::inner(is_plain_product, {guarded | weights, v}),
          [=](const Match& m, Patch& p) -> Node* {
            const int rank = m[scores]->shape().size();
            if (normalize_axis(m[weights]->op.as<Softmax>()->axis, rank) != rank - 1) {
              return p.decline("the softmax is not over the keys");
            }
            if (m.root()->inputs[0]->rank() != rank) return nullptr;
            const std::vector<Node*> path = path_to_product(m[scores], m[weights]);
            if (path.empty()) {
              return p.decline("the scores are needed elsewhere, or come from no product");
            }
            ExprGroup group(1, path[0]->rank());
            Expr score = no_epilogue();
            for (int i = 1; i < count(path); ++i) {
              score = group.read_with(*path[i], path[i - 1], score);
            }
            if (!group.fits(score)) return p.decline("the mask is too large an expression");
            const auto guard =
                m[guarded] != nullptr ? AttentionGuard::nan_rows : AttentionGuard::none;
            return p.add(Attention{score, guard},
                         group.inputs(std::array{path[0]->inputs[0], path[0]->inputs[1], m[v]}));
          }};
}

/// `score` for a product that lacks a factor of `scale`, which joins a scale that is there already.
Expr with_scaled_product(const Expr& score, double scale) {
  const std::span<const Instruction> code = score.code();
  const auto is_product = [&](int at) { return code[at].fn == Fn::input && code[at].payload == 0; };
  return score.rewrite([&](int at) -> std::optional<Expr> {
    const auto& [fn, dtype, args, payload] = code[at];
    if (fn == Fn::mul && is_product(args[0]) && code[args[1]].fn == Fn::constant) {
      return no_epilogue() * (scale * code[args[1]].number());
    }
    return is_product(at) ? std::optional(no_epilogue() * scale) : std::nullopt;
  });
}

/// A scale on Q or K is applied to their product instead.
Rule scaled_operand(int input) {
  const Pattern x = any();
  const Pattern factor = any_scalar();
  const Pattern divisor = any_scalar();
  std::vector<Pattern> operands{any(), any()};
  operands[input] = (x * factor) | (x / divisor);
  return {"attention", op<Attention>(operands), [=](const Match& m, Patch& p) -> Node* {
            const Node* constant = m[factor] != nullptr ? m[factor] : m[divisor];
            const double value = scalar_value(*constant).value_or(0);
            const double scale = m[factor] != nullptr ? value : 1 / value;
            // A tiny scale may be all that keeps the product from overflowing.
            if (m[x]->dtype() != DType::float32 || constant->rank() > m[x]->shape().size() ||
                !(std::abs(std::log2(std::abs(scale))) < 16)) {
              return nullptr;
            }
            Attention op = *m.root()->op.as<Attention>();
            op.score = with_scaled_product(op.score, scale);
            std::vector<Node*> inputs = m.root()->inputs;
            inputs[input] = m[x];
            return p.add(op, inputs);
          }};
}

/// What `repeated`, [batch, heads, length, depth], was before each of its heads was repeated, with
/// an axis of size 1 after the heads. Null unless it is made in that way.
Node* before_repeating(const Node* repeated) {
  if (repeated->op.as<Reshape>() == nullptr || repeated->rank() != 4) return nullptr;
  const Node* expanded = repeated->inputs[0];
  if (expanded->op.as<Expand>() == nullptr || expanded->rank() != 5) return nullptr;
  Shape shape = expanded->shape();
  const Shape merged{shape[0], shape[1] * shape[2], shape[3], shape[4]};
  const std::vector<Dim> requested =
      tracked_elements(repeated->inputs[1]->fact).value_or(std::vector<Dim>(4, -1));
  // The length follows from the others.
  for (const int axis : {0, 1, 3}) {
    if (repeated->shape()[axis] != merged[axis] && requested[axis] != merged[axis]) return nullptr;
  }
  shape[2] = 1;
  return expanded->inputs[0]->fact.shape == shape ? expanded->inputs[0] : nullptr;
}

Node* without_unit_axis(Node* x, Patch& p) {
  Node* squeezed = p.add(Squeeze{}, {x, p.list({2})});
  const bool undoes =
      x->op.as<Unsqueeze>() != nullptr && x->inputs[0]->fact.shape == squeezed->shape();
  return undoes ? x->inputs[0] : squeezed;
}

/// Heads of queries that share their keys and values read them in place, not from repeated copies.
Rule shared_heads() {
  const Pattern q = any();
  const Pattern k = any();
  const Pattern v = any();
  const Pattern transposed =
      op<Transpose>({k}, [](const Transpose& t) { return t.axes == Dims{0, 1, 3, 2}; });
  return {"shared_heads", op<Attention>({q, transposed, v}),
          [=](const Match& m, Patch& p) -> Node* {
            Node* keys = before_repeating(m[k]);
            Node* values = before_repeating(m[v]);
            if (keys == nullptr || values == nullptr || m[q]->rank() != 4) return nullptr;
            const Dim heads = m[q]->shape()[1];
            if (!heads.known() || heads == 0 || m[k]->shape()[1] != heads ||
                m[v]->shape()[1] != heads || m.root()->shape()[1] != heads ||
                keys->shape()[1] != values->shape()[1]) {
              return nullptr;
            }
            Attention op = *m.root()->op.as<Attention>();
            op.groups_heads = true;
            std::vector<Node*> inputs = m.root()->inputs;
            inputs[1] = p.add(m[transposed]->op, {without_unit_axis(keys, p)});
            inputs[2] = without_unit_axis(values, p);
            return p.add(op, inputs);
          }};
}

/// Whether a mask has a value for every pair of query and key.
bool is_quadratic(const Node& mask) {
  return mask.rank() >= 2 && mask.shape().back() != 1 && mask.shape()[mask.rank() - 2] != 1;
}

/// `attention` reading what an expanded `mask` is made of. The expanded shape still counts, as
/// that of an input that the scores never read.
Node* without_expand(const Node& attention, Node* mask, Patch& p) {
  if (mask->op.as<Expand>() == nullptr || !mask->inputs[0]->op || !is_quadratic(*mask->inputs[0]) ||
      count(attention.inputs) >= kMaxOperands / 2)
    return nullptr;
  std::vector<Node*> inputs = attention.inputs;
  std::replace(inputs.begin() + Attention::kOwnInputs, inputs.end(), mask, mask->inputs[0]);
  inputs.push_back(p.add(Expand{}, {p.scalar(0, DType::float32), mask->inputs[1]}));
  return p.add(attention.op, inputs);
}

/// A mask is computed tile by tile from what it is made of, even if other layers use it too. That
/// keeps memory linear in the length.
Node* inline_mask(const Match& m, Patch& p) {
  const Node& node = *m.root();
  const std::span<Node* const> inputs = node.inputs;
  for (Node* mask : inputs.subspan(Attention::kOwnInputs)) {
    if (!is_quadratic(*mask)) continue;
    if (Node* narrow = without_expand(node, mask, p)) return narrow;
    const auto* producer = mask->op.as<Elementwise>();
    if (producer == nullptr) continue;
    ExprGroup group(1, 2);
    std::vector<Expr> args{no_epilogue()};
    for (Node* extra : inputs.subspan(Attention::kOwnInputs)) {
      args.push_back(extra == mask ? group.read(producer->expr, mask->inputs) : group.read(extra));
    }
    Attention op = *node.op.as<Attention>();
    op.score = op.score.substitute(args);
    if (group.fits(op.score)) return p.add(op, group.inputs(inputs.first(Attention::kOwnInputs)));
  }
  return nullptr;
}

}  // namespace

std::vector<Rule> attention_rules() {
  return {attention(), scaled_operand(0), scaled_operand(1), shared_heads()};
}

std::vector<Rule> attention_mask_rules() {
  return {{"attention_mask", op<Attention>(), inline_mask}};
}

}  // namespace tilecast

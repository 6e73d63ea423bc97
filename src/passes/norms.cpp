// Recognises softmax, and layer and RMS normalisation, where exporters write them out as formulas.
#include <algorithm>

#include "expr/formulas.h"
#include "ops/conv.h"
#include "ops/conv_transpose.h"
#include "ops/moments.h"
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/expr_group.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

Pattern mean(const Pattern& x) {
  return op<Reduce>({x}, [](const Reduce& reduce) { return reduce.averages && reduce.keeps_axes; });
}

/// Empty unless they are constant.
Dims known_axes(const Node* reduction) {
  if (reduction->inputs.size() > 1 && !reduction->inputs[1]->is_constant()) return {};
  const std::vector<const Fact*> facts = facts_of(reduction->inputs);
  return reduction->op.as<Reduce>()->axes(Inference(facts, nullptr));
}

/// The first axis of a mean over the last ones, or -1 for any other mean.
int first_of_trailing_axes(const Node* mean) {
  const Dims axes = known_axes(mean);
  const int first = mean->shape().size() - axes.size();
  return !axes.empty() && std::ranges::min(axes) == first ? first : -1;
}

/// `deviation` over its root mean square. It is `x` less `center` for a layer norm, and `x` itself
/// for an RMS norm.
Rule normalization(std::string_view name, const Pattern& x, const Pattern& deviation,
                   const Pattern& center) {
  const Pattern epsilon = any_scalar();
  const Pattern variance = mean(call(Fn::pow, {deviation, 2.0}) | (deviation * deviation));
  const Pattern spread = call(Fn::sqrt, {variance + epsilon});
  const Pattern inverse =
      formula(reciprocal(Expr::input(0, DType::float32)), {spread}) | (1.0 / spread);
  return {
      name, (deviation / spread) | (deviation * inverse), [=](const Match& m, Patch& p) -> Node* {
        if (m[x]->dtype() != DType::float32) return p.decline("it is not float32");
        const int axis = first_of_trailing_axes(m[variance]);
        if (axis < 0 || (m[center] != nullptr && first_of_trailing_axes(m[center]) != axis)) {
          return p.decline("the means are not both over the last axes");
        }
        if (m.root()->shape().size() != m[x]->shape().size()) return nullptr;
        return p.add(Normalize{axis, scalar_value(*m[epsilon]).value_or(0), m[center] != nullptr},
                     {m[x]});
      }};
}

Rule layer_norm() {
  const Pattern x = any();
  const Pattern center = mean(x);
  return normalization("layer_norm", x, x - center, center);
}

Rule rms_norm() {
  const Pattern x = any();
  return normalization("rms_norm", x, x, any());
}

template <Reduction kReduction>
bool is_plain(const Reduce& reduce) {
  return reduce.reduction == kReduction && reduce.keeps_axes && !reduce.averages;
}

Rule softmax() {
  const Pattern x = any();
  const Pattern top = op<Reduce>({x}, is_plain<Reduction::max>);
  const Pattern power = call(Fn::exp, {x - top});
  const Pattern total = op<Reduce>({power}, is_plain<Reduction::sum>);
  return {"softmax", power / total, [=](const Match& m, Patch& p) -> Node* {
            if (m[x]->dtype() != DType::float32) return p.decline("it is not float32");
            const Dims axes = known_axes(m[top]);
            if (axes.size() != 1 || axes != known_axes(m[total])) return nullptr;
            return p.add(Softmax{axes[0]}, {m[x]});
          }};
}

/// Takes in a scale, and then a shift: constants, or graph inputs of one axis.
Rule affine() {
  const Pattern norm = op<Normalize>();
  const auto is_factor = [](const Node& node) {
    return node.is_constant() || (!node.op && node.rank() == 1);
  };
  const Pattern scale = Pattern::leaf(is_factor);
  const Pattern shift = Pattern::leaf(is_factor);
  return {
      "norm_affine", (norm * scale) | (norm + shift), [=](const Match& m, Patch& p) -> Node* {
        std::vector<Node*> inputs = m[norm]->inputs;
        if (m[norm]->op.as<Normalize>()->adds || inputs.size() != (m[scale] != nullptr ? 1 : 2)) {
          return nullptr;
        }
        inputs.push_back(m[scale] != nullptr ? m[scale] : m[shift]);
        if (inputs.back()->rank() > inputs[0]->shape().size()) return nullptr;
        return p.add(m[norm]->op, inputs);
      }};
}

/// Whether a convolution lies shortly before `x`, so that its channels will lie side by side.
bool follows_convolution(const Node* x) {
  constexpr int kFarthest = 32;
  std::vector<const Node*> found{x};
  for (int i = 0; i < std::min(count(found), kFarthest); ++i) {
    const Op& op = found[i]->op;
    if (op.as<Conv>() != nullptr || op.as<ConvTranspose>() != nullptr) return true;
    if (found[i]->rank() != x->rank() || op.as<Transpose>() != nullptr) continue;
    found.insert(found.end(), found[i]->inputs.begin(), found[i]->inputs.end());
  }
  return false;
}

bool is_instance_norm(const Normalize& norm, const Node* x) {
  return x->rank() >= 3 && normalize_axis(norm.axis, x->rank()) == 2 && norm.centers &&
         !norm.adds && x->dtype() == DType::float32 && x->shape()[1].evaluable();
}

/// The rows of an instance norm then run across memory. Rather than transposing there and back, one
/// pass takes the statistics, and the rest joins the elementwise work that follows.
Node* split_instance_norm(const Match& m, Patch& p) {
  const Normalize& norm = *m.root()->op.as<Normalize>();
  const std::vector<Node*>& inputs = m.root()->inputs;
  Node* x = inputs[0];
  if (!is_instance_norm(norm, x) || !follows_convolution(x)) return nullptr;
  const Dim channels = x->shape()[1];
  Node* moments = p.add(Moments{norm.epsilon}, {x});
  Node* factor = p.slice(moments, 1, channels, channels * 2);
  if (inputs.size() > 1) factor = p.apply(Fn::mul, {factor, inputs[1]});
  Node* y = p.apply(Fn::mul, {p.apply(Fn::sub, {x, p.slice(moments, 1, 0, channels)}), factor});
  return inputs.size() > 2 ? p.apply(Fn::add, {y, inputs[2]}) : y;
}

/// Whether `reshape` gives the shape of `x`, or asks for it.
bool restores(const Node* reshape, const Node* x) {
  const auto& asked = reshape->inputs[1]->fact.elements;
  return (reshape->rank() == x->rank() && reshape->shape() == x->shape()) ||
         (asked && std::ranges::equal(*asked, x->shape()));
}

/// A group norm is an instance norm between two reshapes, and is split likewise. The statistics of
/// a group follow from those of its channels.
Rule group_norm() {
  const Pattern image = any();
  const Pattern grouped = op<Reshape>({image});
  const Pattern normalized = op<Normalize>({grouped});
  return {"instance_norm", op<Reshape>({normalized}), [=](const Match& m, Patch& p) -> Node* {
            Node* x = m[image];
            const Normalize& norm = *m[normalized]->op.as<Normalize>();
            const std::span factors = std::span(m[normalized]->inputs).subspan(1);
            const auto is_per_group = [](const Node* factor) {
              return factor->rank() == 2 && factor->shape().back() == 1;
            };
            if (x->rank() < 3 || m[grouped]->rank() != 3 || !is_instance_norm(norm, m[grouped]) ||
                !restores(m.root(), x) || m[grouped]->shape()[0] != x->shape()[0] ||
                !std::ranges::all_of(factors, is_per_group) || !follows_convolution(x)) {
              return nullptr;
            }
            const Dim batch = x->shape()[0];
            const Dim channels = x->shape()[1];
            const Dim groups = m[grouped]->shape()[1];
            if (!batch.evaluable() || !channels.known() || !groups.known() || groups == 0 ||
                channels.value() % groups.value() != 0) {
              return nullptr;
            }
            const Shape by_group{batch, groups, channels / groups};
            const auto average = [&](Node* values) {
              return p.add(Reduce{.keeps_axes = true, .averages = true}, {values, p.list({2})});
            };
            const auto by_channel = [&](Node* values) {
              return p.reshape(p.add(Expand{}, {values, p.list({batch, groups, by_group[2]})}),
                               Shape{batch, channels} + Shape::filled(x->rank() - 2, 1));
            };
            Node* moments = p.add(Moments{norm.epsilon}, {x});
            Node* means = p.reshape(p.slice(moments, 1, 0, channels), by_group);
            Node* inverses = p.reshape(p.slice(moments, 1, channels, channels * 2), by_group);
            Node* mean = average(means);
            Node* variance = average(p.map({means, mean, inverses}, [](std::span<const Expr> in) {
              return (in[0] - in[1]) * (in[0] - in[1]) + reciprocal(in[2] * in[2]);
            }));
            Node* factor = p.map({variance}, [](std::span<const Expr> in) {
              return reciprocal(Expr::apply(Fn::sqrt, {in[0]}));
            });
            if (!factors.empty()) factor = p.apply(Fn::mul, {factor, factors[0]});
            Node* y =
                p.apply(Fn::mul, {p.apply(Fn::sub, {x, by_channel(mean)}), by_channel(factor)});
            return factors.size() > 1 ? p.apply(Fn::add, {y, by_channel(factors[1])}) : y;
          }};
}

/// A sum that no product has taken as its epilogue is made row by row inside the norm.
Rule residual() {
  const Pattern a = any();
  const Pattern b = any();
  return {"residual_norm", op<Normalize>({a + b}, [](const Normalize& norm) { return !norm.adds; }),
          [=](const Match& m, Patch& p) -> Node* {
            if (m[a]->dtype() != DType::float32 || is_broadcast_by(*m[a], *m.root()->inputs[0]) ||
                m[a]->rank() < m[b]->rank())
              return nullptr;
            Normalize norm = *m.root()->op.as<Normalize>();
            norm.adds = true;
            std::vector<Node*> inputs = m.root()->inputs;
            inputs[0] = m[a];
            inputs.push_back(m[b]);
            return p.add(norm, inputs);
          }};
}

}  // namespace

std::vector<Rule> residual_norm_rules() { return {residual()}; }

std::vector<Rule> group_norm_rules() { return {group_norm()}; }

std::vector<Rule> instance_norm_rules() {
  return {{"instance_norm", op<Normalize>(), split_instance_norm}};
}

std::vector<Rule> norm_rules() { return {layer_norm(), rms_norm(), softmax(), affine()}; }

}  // namespace tilecast

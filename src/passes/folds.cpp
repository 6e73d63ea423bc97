// Joins reductions along one axis, and the elementwise operators around them, into one Fold.
#include <algorithm>

#include "ops/fold.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/expr_group.h"
#include "passes/passes.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

struct Member {
  Fold fold;
  std::vector<Node*> inputs;
};

std::optional<Member> as_fold(const Node& node) {
  if (const auto* fold = node.op.as<Fold>()) return Member{*fold, node.inputs};
  Fold fold;
  if (const auto* map = node.op.as<Elementwise>()) {
    fold.result = map->expr;
    return Member{fold, node.inputs};
  }
  const auto* reduce = node.op.as<Reduce>();
  if (reduce == nullptr || !reduce->joins) return std::nullopt;
  const std::vector<const Fact*> facts = facts_of(node.inputs);
  const Dims axes = reduce->axes(Inference(facts, nullptr));
  if (axes.size() != 1) return std::nullopt;
  fold.stages = {{Expr::input(0, node.dtype()), reduce->reduction, reduce->averages}};
  fold.result = Expr::input(Fold::kFirstTotal, node.dtype());
  fold.axis = axes[0] - node.inputs[0]->rank();
  fold.keeps_axis = reduce->keeps_axes;
  return Member{fold, {node.inputs[0]}};
}

/// `node`, if `user` alone reads it. An Unsqueeze may put back the axis that a fold has dropped.
std::optional<Member> as_producer(const Node& node, const Node* user) {
  if (!node.only_used_by(user)) return std::nullopt;
  if (node.op.as<Unsqueeze>() == nullptr) return as_fold(node);
  std::optional<Member> member = as_producer(*node.inputs[0], &node);
  if (!member || member->fold.keeps_axis || !node.inputs[1]->is_constant()) return std::nullopt;
  const std::vector<int64_t> axes = to_integers(node.inputs[1]->fact.constant);
  if (axes.size() != 1 || axes[0] != member->fold.axis) return std::nullopt;
  member->fold.keeps_axis = true;
  return member;
}

/// Whether `user` repeats the elements of `value` along another axis than `axis`, which is 0 for
/// none. They would then be computed again.
bool repeats(const Node& value, std::span<Node* const> user_inputs, int64_t axis) {
  const Shape& own = value.shape();
  return std::ranges::any_of(user_inputs, [&](const Node* other) {
    const Shape& shape = other->shape();
    for (int i = 1; i <= shape.size(); ++i) {
      const bool lacks = i > own.size() || own[own.size() - i] == 1;
      if (-i != axis && lacks && shape[shape.size() - i] != 1) return true;
    }
    return false;
  });
}

/// Appends the stages of `member`, whose input `inner` is `value`, and returns its result.
Expr append(Fold& fold, const Member& member, ExprGroup& group, const Node* inner = nullptr,
            const std::optional<Expr>& value = {}) {
  std::vector<Expr> args(Fold::kFirstTotal, Expr::constant(DType::float32, 0));
  for (int i = 0; i < count(member.inputs); ++i) {
    args[i] = member.inputs[i] == inner ? *value : group.read(member.inputs[i]);
  }
  for (Fold::Stage stage : member.fold.stages) {
    stage.expr = stage.expr.substitute(args);
    const auto place =
        static_cast<int>(std::ranges::find(fold.stages, stage) - fold.stages.begin());
    args.push_back(Expr::input(Fold::kFirstTotal + place, stage.expr.dtype()));
    if (place == count(fold.stages)) fold.stages.push_back(stage);
  }
  return member.fold.result.substitute(args);
}

Node* join(Member outer, const Member& inner, const Node* producer, Patch& p) {
  Fold fold = outer.fold;
  fold.stages.clear();
  if (outer.fold.stages.empty()) {
    fold.axis = inner.fold.axis;
    fold.keeps_axis = inner.fold.keeps_axis;
  }
  for (Node*& input : outer.inputs) {
    if (inner.fold.keeps_axis || input == producer || input->rank() < -fold.axis) continue;
    input = p.add(Unsqueeze{}, {input, p.list({fold.axis})});
  }
  ExprGroup group(0, 0);
  const Expr value = append(fold, inner, group);
  if (count(group.inputs()) > Fold::kMostInputs) return nullptr;
  fold.result = append(fold, outer, group, producer, value);
  const auto fits = [&](const Fold::Stage& stage) { return group.fits(stage.expr); };
  const int inputs = count(group.inputs());
  return inputs > 0 && inputs <= Fold::kMostInputs && count(fold.stages) <= Fold::kMostStages &&
                 group.fits(fold.result) && std::ranges::all_of(fold.stages, fits)
             ? p.add(fold, group.inputs())
             : nullptr;
}

Node* take_in_producer(const Match& m, Patch& p) {
  const std::optional<Member> outer = as_fold(*m.root());
  if (!outer) return nullptr;
  const bool reduces = !outer->fold.stages.empty();
  for (const Node* producer : outer->inputs) {
    const std::optional<Member> inner = as_producer(*producer, m.root());
    if (!inner || inner->fold.is_scheduled()) continue;
    const Fold& first = inner->fold;
    const bool both = reduces && !first.stages.empty();
    if (both && (first.axis != outer->fold.axis || !first.keeps_axis)) continue;
    if (first.stages.empty() && m.root()->op.as<Elementwise>() != nullptr) continue;
    const int64_t axis = reduces                                     ? outer->fold.axis
                         : first.keeps_axis && !first.stages.empty() ? first.axis
                                                                     : 0;
    if (repeats(*producer, outer->inputs, axis)) continue;
    if (Node* joined = join(*outer, *inner, producer, p)) return joined;
  }
  return nullptr;
}

}  // namespace

std::vector<Rule> scheduled_fold_rules() { return {{"folds", op<Fold>(), take_in_producer}}; }

std::vector<Rule> fold_rules() {
  return {{"folds", op<Fold>() | op<Reduce>() | op<Elementwise>(), take_in_producer}};
}

}  // namespace tilecast

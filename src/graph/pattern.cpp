// Matching patterns, with backtracking over alternatives and the order of operands.
#include "graph/pattern.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "tensor/values.h"

namespace tilecast {

struct Pattern::Form {
  enum class Kind : std::uint8_t { leaf, inner, commuting, either };

  Kind kind;
  Test test;
  std::vector<Pattern> parts;
};

namespace {

bool match_each(std::span<const Pattern> patterns, std::span<Node* const> nodes, Match& match,
                FunctionRef<bool()> accept) {
  if (patterns.empty()) return accept();
  return patterns[0].match(nodes[0], match, [&] {
    return match_each(patterns.subspan(1), nodes.subspan(1), match, accept);
  });
}

}  // namespace

Pattern Pattern::leaf(Test test) {
  return Pattern(std::make_shared<Form>(Form{Form::Kind::leaf, std::move(test)}));
}

Pattern Pattern::inner(Test test, std::vector<Pattern> inputs, bool commutes) {
  const Form::Kind kind = commutes ? Form::Kind::commuting : Form::Kind::inner;
  return Pattern(std::make_shared<Form>(Form{kind, std::move(test), std::move(inputs)}));
}

Pattern::Pattern(double value)
    : Pattern(leaf([value](const Node& node) {
        const std::optional<double> found = scalar_value(node);
        const double slack = value == std::round(value) ? 0 : 2.5e-7 * std::abs(value);
        return found && std::abs(*found - value) <= slack;
      })) {}

Pattern operator|(const Pattern& a, const Pattern& b) {
  using Form = Pattern::Form;
  return Pattern(std::make_shared<Form>(Form{Form::Kind::either, nullptr, {a, b}}));
}

bool Pattern::match(Node* node, Match& match, FunctionRef<bool()> accept) const {
  if (const Node* bound = match[*this]) return bound == node && accept();
  if (form_->test && !form_->test(*node)) return false;
  match.bindings_.push_back({form_.get(), node});
  if (match_form(node, match, accept)) return true;
  match.bindings_.pop_back();
  return false;
}

bool Pattern::match_form(Node* node, Match& match, FunctionRef<bool()> accept) const {
  const std::vector<Pattern>& parts = form_->parts;
  if (form_->kind == Form::Kind::either) {
    return parts[0].match(node, match, accept) || parts[1].match(node, match, accept);
  }
  if (node->inputs.size() < parts.size()) return false;
  if (match_each(parts, node->inputs, match, accept)) return true;
  return form_->kind == Form::Kind::commuting &&
         match_each(parts, std::array{node->inputs[1], node->inputs[0]}, match, accept);
}

Node* Match::operator[](const Pattern& pattern) const {
  const auto found = std::ranges::find(bindings_, pattern.form_.get(), &Binding::form);
  return found != bindings_.end() ? found->node : nullptr;
}

const Node* Match::escaping_node() const {
  using Kind = Pattern::Form::Kind;
  const auto is_inner = [](const Binding& binding) {
    return binding.form->kind == Kind::inner || binding.form->kind == Kind::commuting;
  };
  const auto is_inside = [&](const Node* node) {
    return std::ranges::any_of(bindings_,
                               [&](const Binding& b) { return b.node == node && is_inner(b); });
  };
  for (const Binding& binding : bindings_) {
    if (!is_inner(binding) || binding.node == root()) continue;
    if (binding.node->pins > 0 || !std::ranges::all_of(binding.node->users, is_inside)) {
      return binding.node;
    }
  }
  return nullptr;
}

std::optional<double> scalar_value(const Node& node) {
  if (!node.is_constant() || node.fact.constant.numel() != 1) return std::nullopt;
  return to_doubles(node.fact.constant)[0];
}

Pattern any() { return Pattern::leaf(nullptr); }

Pattern any_constant() { return Pattern::leaf(&Node::is_constant); }

Pattern any_scalar() {
  return Pattern::leaf(
      [](const Node& node) { return is_floating(node.dtype()) && scalar_value(node); });
}

Pattern call(Fn fn, std::vector<Pattern> inputs) {
  const auto applies = [fn](const Node& node) {
    const auto* op = node.op.as<Elementwise>();
    return op != nullptr && op->primitive() == fn && count(node.inputs) == info(fn).arity;
  };
  return Pattern::inner(applies, std::move(inputs), fn == Fn::add || fn == Fn::mul);
}

Pattern formula(const Expr& expr, std::vector<Pattern> inputs) {
  const auto computes = [expr, arity = inputs.size()](const Node& node) {
    const auto* op = node.op.as<Elementwise>();
    return op != nullptr && op->expr == expr && node.inputs.size() == arity;
  };
  return Pattern::inner(computes, std::move(inputs));
}

}  // namespace tilecast

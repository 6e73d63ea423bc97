// Patterns over the graph, written like the formulas that they match.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace tilecast {

class Match;

/// A pattern that appears twice in another must match the same node both times.
class Pattern {
 public:
  using Test = std::function<bool(const Node&)>;

  /// A node that passes `test`. It is no inner node of a match: others may use it too.
  static Pattern leaf(Test test);
  /// A node that passes `test`, and whose first inputs match `inputs`.
  static Pattern inner(Test test, std::vector<Pattern> inputs, bool commutes = false);
  /// A constant of one element that equals `value` to float32's precision, give or take the last
  /// digits that exporters print.
  Pattern(double value);

  /// Whichever of the two matches, the first for choice.
  friend Pattern operator|(const Pattern& a, const Pattern& b);

  /// Offers each way in which `node` matches to `accept`, until that returns true.
  bool match(Node* node, Match& match, FunctionRef<bool()> accept) const;

 private:
  friend class Match;
  struct Form;

  explicit Pattern(std::shared_ptr<const Form> form) : form_(std::move(form)) {}
  bool match_form(Node* node, Match& match, FunctionRef<bool()> accept) const;

  std::shared_ptr<const Form> form_;
};

class Match {
 public:
  /// Null if the pattern lies in an alternative that was not taken.
  Node* operator[](const Pattern& pattern) const;
  Node* root() const { return bindings_.front().node; }
  /// An inner node whose value is needed outside the match, or null.
  const Node* escaping_node() const;

 private:
  friend class Pattern;
  struct Binding {
    const Pattern::Form* form;
    Node* node;
  };

  std::vector<Binding> bindings_;
};

Pattern any();
Pattern any_constant();
/// A float constant of one element.
Pattern any_scalar();

/// The value of a constant of one element.
std::optional<double> scalar_value(const Node& node);

/// An operator T that passes `test`.
template <class T>
Pattern op(std::vector<Pattern> inputs = {}, bool (*test)(const T&) = nullptr) {
  const auto is_one = [test](const Node& node) {
    const T* found = node.op.as<T>();
    return found != nullptr && (test == nullptr || test(*found));
  };
  return Pattern::inner(is_one, std::move(inputs));
}

/// An elementwise operator that applies `fn` and nothing else.
Pattern call(Fn fn, std::vector<Pattern> inputs);
/// An elementwise operator of exactly `expr`.
Pattern formula(const Expr& expr, std::vector<Pattern> inputs);

inline Pattern operator+(const Pattern& a, const Pattern& b) { return call(Fn::add, {a, b}); }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return call(Fn::sub, {a, b}); }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return call(Fn::mul, {a, b}); }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return call(Fn::div, {a, b}); }

/// The three factors, multiplied in any order.
inline Pattern product_of(const Pattern& a, const Pattern& b, const Pattern& c) {
  return (a * b * c) | (a * c * b) | (b * c * a);
}

}  // namespace tilecast

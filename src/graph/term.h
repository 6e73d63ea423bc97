// NumPy-like notation for composing rare operators from common ones.
#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "graph/builder.h"
#include "kernels/reduce.h"
#include "layout/axes.h"

namespace tilecast {

class Size;
using Sizes = std::vector<Size>;

/// A node with its graph. Each method adds what it stands for, and axes may count from the end.
class Term {
 public:
  Term(Graph& graph, Node* node) : graph_(&graph), node_(node) {}

  operator Node*() const { return node_; }
  Node* operator->() const { return node_; }
  Graph& graph() const { return *graph_; }
  DType dtype() const { return node_->dtype(); }
  /// Throws Undecided if it is unknown.
  int rank() const { return node_->shape().size(); }

  /// `op` of this and `others`.
  Term with(Op op, const std::vector<Node*>& others = {}) const;
  Term apply(Fn fn, const std::vector<Node*>& others = {}) const;
  Term map(FunctionRef<Expr(const Expr&)> formula) const;
  Term cast(DType dtype) const;
  /// In float32 if it is a 16-bit float.
  Term widened() const;
  /// A scalar of the same dtype.
  Term like(double value) const;
  /// An int64 list in the same graph.
  Term list(const Sizes& sizes) const;
  /// Likewise a constant list of `dtype`.
  Term reals(std::span<const double> values, DType dtype) const;
  /// Of a list. Throws Undecided unless it is a number.
  int length() const;

  /// The sizes of the axes from `start` up to `end`, as a list.
  Term shape(int64_t start = 0, int64_t end = kMaxRank) const;
  /// The product of those sizes, as a scalar.
  Term numel(int64_t start = 0, int64_t end = kMaxRank) const;
  Term size(int64_t axis) const;
  /// 0, 1, 2, ... up to this scalar, as int64.
  Term iota() const;

  Term reshape(const Sizes& sizes) const;
  Term flat() const;
  Term expand(const Sizes& sizes) const;
  Term unsqueeze(const Dims& axes) const;
  Term squeeze(const Dims& axes) const;
  Term transpose(const Dims& axes) const;
  Term move_axis(int64_t from, int64_t to) const;
  Term slice(int64_t axis, const Size& start, const Size& end, const Size& step) const;
  Term slice(int64_t axis, const Size& start, const Size& end) const;
  Term flip(int64_t axis) const;
  /// Drops `axis`, keeping position `index` of it.
  Term at(int64_t axis, int64_t index) const;
  Term gather(int64_t axis, Node* indices) const;
  /// The places of the true elements, as [axes, count].
  Term nonzero() const;
  /// With zeros around `axis`. Negative amounts crop.
  Term pad(int64_t axis, const Size& before, const Size& after) const;

  /// The reduced axes stay, with size 1. No axes reduce nothing.
  Term reduce(Reduction reduction, const Dims& axes) const;
  Term sum(const Dims& axes) const { return reduce(Reduction::sum, axes); }
  Term mean(const Dims& axes) const;

 private:
  Graph* graph_;
  Node* node_;
};

/// A number, or an integer scalar or list that stands for its elements.
class Size {
 public:
  template <std::integral Number>
  Size(Number number) : number_(number) {}
  Size(const Term& term) : term_(term) {}

 private:
  friend class Term;
  int64_t number_ = 0;
  std::optional<Term> term_;
};

/// The axes from `first` up to `last`.
Dims axes_from(int first, int last);

Term concat(const std::vector<Term>& pieces, int64_t axis);
/// Along a new axis.
Term stack(std::vector<Term> pieces, int64_t axis);

/// Operands of which one is a term. A number takes the other's dtype.
template <class A, class B>
concept TermOperands =
    (std::same_as<A, Term> && (std::same_as<B, Term> || std::is_arithmetic_v<B>)) ||
    (std::is_arithmetic_v<A> && std::same_as<B, Term>);

template <class A, class B>
Term combine(Fn fn, const A& a, const B& b) {
  if constexpr (std::is_arithmetic_v<A>) {
    return b.like(static_cast<double>(a)).apply(fn, {b});
  } else if constexpr (std::is_arithmetic_v<B>) {
    return a.apply(fn, {a.like(static_cast<double>(b))});
  } else {
    return a.apply(fn, {b});
  }
}

// clang-format off
template <class A, class B> requires TermOperands<A, B> Term operator+(const A& a, const B& b) { return combine(Fn::add, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator-(const A& a, const B& b) { return combine(Fn::sub, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator*(const A& a, const B& b) { return combine(Fn::mul, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator/(const A& a, const B& b) { return combine(Fn::div, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator%(const A& a, const B& b) { return combine(Fn::mod, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator&(const A& a, const B& b) { return combine(Fn::bit_and, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator|(const A& a, const B& b) { return combine(Fn::bit_or, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator<(const A& a, const B& b) { return combine(Fn::less, a, b); }
template <class A, class B> requires TermOperands<A, B> Term operator<=(const A& a, const B& b) { return combine(Fn::less_equal, a, b); }
template <class A, class B> requires TermOperands<A, B> Term equal(const A& a, const B& b) { return combine(Fn::equal, a, b); }
template <class A, class B> requires TermOperands<A, B> Term min(const A& a, const B& b) { return combine(Fn::min, a, b); }
template <class A, class B> requires TermOperands<A, B> Term max(const A& a, const B& b) { return combine(Fn::max, a, b); }
template <class A, class B> requires TermOperands<A, B> Term power(const A& a, const B& b) { return combine(Fn::pow, a, b); }
// clang-format on

inline Term select(const Term& condition, const Term& a, const Term& b) {
  return condition.apply(Fn::select, {a, b});
}
inline Term select(const Term& condition, const Term& a, double b) {
  return select(condition, a, a.like(b));
}

}  // namespace tilecast

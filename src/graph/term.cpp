// NumPy-like notation for composing rare operators from common ones.
#include "graph/term.h"

#include <limits>

#include "ops/assemble.h"
#include "ops/indexing.h"
#include "ops/nonzero.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

std::vector<Node*> after(Node* first, std::vector<Node*> others) {
  others.insert(others.begin(), first);
  return others;
}

}  // namespace

Term Term::with(Op op, const std::vector<Node*>& others) const {
  return {*graph_, graph_->add(std::move(op), after(node_, others))};
}

Term Term::apply(Fn fn, const std::vector<Node*>& others) const {
  return {*graph_, Builder(*graph_).apply(fn, after(node_, others))};
}

Term Term::map(FunctionRef<Expr(const Expr&)> formula) const {
  return {*graph_,
          Builder(*graph_).map({node_}, [&](std::span<const Expr> in) { return formula(in[0]); })};
}

Term Term::cast(DType dtype) const { return {*graph_, Builder(*graph_).cast(node_, dtype)}; }

Term Term::widened() const {
  return is_floating(dtype()) && size_of(dtype()) == 2 ? cast(DType::float32) : *this;
}

Term Term::like(double value) const { return {*graph_, Builder(*graph_).scalar(value, dtype())}; }

Term Term::list(const Sizes& sizes) const {
  Builder builder(*graph_);
  std::vector<Term> pieces;
  std::vector<Dim> run;  // The elements since the last piece that follow from the inputs' shapes.
  for (const Size& size : sizes) {
    std::optional<std::vector<Dim>> elements = std::vector<Dim>{size.number_};
    if (size.term_) elements = tracked_elements((*size.term_)->fact);
    if (elements && std::ranges::all_of(*elements, &Dim::evaluable)) {
      run.insert(run.end(), elements->begin(), elements->end());
      continue;
    }
    if (!run.empty()) pieces.emplace_back(*graph_, builder.list(std::exchange(run, {})));
    const Term piece = size.term_.value_or(*this).cast(DType::int64);
    pieces.push_back(piece->rank() == 1 ? piece : piece.reshape({-1}));
  }
  if (!run.empty() || pieces.empty()) pieces.emplace_back(*graph_, builder.list(run));
  return concat(pieces, 0);
}

Term Term::reals(std::span<const double> values, DType dtype) const {
  return {*graph_, graph_->constant(from_doubles(values, {count(values)}, dtype))};
}

int Term::length() const {
  check(rank() == 1, "\"{}\" must be a list, but has shape {}", node_->fact.name, node_->shape());
  const Dim size = node_->shape()[0];
  if (!size.known()) throw Undecided();
  if (size.value() > kMaxRank) throw_rank_limit();
  return static_cast<int>(size.value());
}

Term Term::shape(int64_t start, int64_t end) const { return with(ShapeOf{start, end}); }
Term Term::numel(int64_t start, int64_t end) const { return with(ShapeOf{start, end, true}); }

Term Term::size(int64_t axis) const {
  if (node_->rank() >= 0) normalize_axis(axis, rank());
  return {*graph_, Builder(*graph_).size(node_, axis)};
}

Term Term::iota() const {
  const Term limit = cast(DType::int64);
  return limit.like(0).with(Arange{}, {limit, limit.like(1)});
}

Term Term::reshape(const Sizes& sizes) const { return with(Reshape{}, {list(sizes)}); }
Term Term::flat() const { return reshape({numel()}); }
Term Term::expand(const Sizes& sizes) const { return with(Expand{}, {list(sizes)}); }

Term Term::unsqueeze(const Dims& axes) const {
  return axes.empty() ? *this : with(Unsqueeze{}, {graph_->constant(integer_list(axes))});
}

Term Term::squeeze(const Dims& axes) const {
  return axes.empty() ? *this : with(Squeeze{}, {graph_->constant(integer_list(axes))});
}

Term Term::transpose(const Dims& axes) const {
  return axes == tilecast::iota(axes.size()) ? *this : with(Transpose{.axes = axes});
}

Term Term::move_axis(int64_t from, int64_t to) const {
  if (from == to && node_->rank() < 0) return *this;
  Dims axes = tilecast::iota(rank());
  axes.erase(normalize_axis(from, rank()));
  axes.insert(normalize_axis(to, rank()), normalize_axis(from, rank()));
  return transpose(axes);
}

Term Term::slice(int64_t axis, const Size& start, const Size& end, const Size& step) const {
  return with(Slice{}, {list({start}), list({end}), list({axis}), list({step})});
}

Term Term::slice(int64_t axis, const Size& start, const Size& end) const {
  return with(Slice{}, {list({start}), list({end}), list({axis})});
}

Term Term::flip(int64_t axis) const {
  return slice(axis, -1, std::numeric_limits<int64_t>::min(), -1);
}

Term Term::at(int64_t axis, int64_t index) const {
  return gather(axis, graph_->constant(from_integers({&index, 1}, {})));
}

Term Term::gather(int64_t axis, Node* indices) const { return with(Gather{axis}, {indices}); }

Term Term::nonzero() const { return with(NonZero{}, {cast(DType::int64).with(Reduce{})}); }

Term Term::pad(int64_t axis, const Size& before, const Size& after) const {
  return with(Pad{}, {list({before, after}), like(0), list({axis})});
}

Term Term::reduce(Reduction reduction, const Dims& axes) const {
  return with(Reduce{reduction, true, false, false}, {graph_->constant(integer_list(axes))});
}

Term Term::mean(const Dims& axes) const {
  return with(Reduce{Reduction::sum, true, true, false}, {graph_->constant(integer_list(axes))});
}

Dims axes_from(int first, int last) {
  Dims axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Term concat(const std::vector<Term>& pieces, int64_t axis) {
  if (pieces.size() == 1) return pieces[0];
  return pieces.at(0).with(Concat{axis}, {pieces.begin() + 1, pieces.end()});
}

Term stack(std::vector<Term> pieces, int64_t axis) {
  for (Term& piece : pieces) piece = piece.unsqueeze({axis});
  return concat(pieces, axis);
}

}  // namespace tilecast

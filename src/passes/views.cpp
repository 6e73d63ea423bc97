// Simplifies chains of views, so that the patterns behind them show.
#include "ops/views.h"

#include <algorithm>

#include "ops/matmul.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

bool is_evaluable(const Shape& shape) { return std::ranges::all_of(shape, &Dim::evaluable); }

/// The sizes that a Reshape or an Expand asks for.
std::optional<Shape> requested_shape(const Node* reshape) {
  const std::optional<std::vector<Dim>> sizes = tracked_elements(reshape->inputs[1]->fact);
  if (!sizes) return std::nullopt;
  return Shape(sizes->begin(), sizes->end());
}

Rule drop_idle_view() {
  const Pattern x = any();
  const Pattern transpose = op<Transpose>({x});
  return {"views", op<Reshape>({x}) | op<Expand>({x}) | transpose,
          [=](const Match& m, Patch&) -> Node* {
            const int rank = m[x]->shape().size();
            if (const Node* node = m[transpose]) {
              return node->op.as<Transpose>()->permutation(rank) == iota(rank) ? m[x] : nullptr;
            }
            // A size that the model computes is checked only when its view is planned.
            const bool checked = m.root()->inputs[1]->is_constant() && is_known(m[x]->shape());
            return m.root()->shape() == m[x]->shape() &&
                           (checked || requested_shape(m.root()) == m[x]->shape())
                       ? m[x]
                       : nullptr;
          }};
}

Rule merge_transposes() {
  const Pattern x = any();
  const Pattern first = op<Transpose>({x});
  return {"views", op<Transpose>({first}), [=](const Match& m, Patch& p) {
            const int rank = m[x]->shape().size();
            return p.transpose(m[x], pick(m[first]->op.as<Transpose>()->permutation(rank),
                                          m.root()->op.as<Transpose>()->permutation(rank)));
          }};
}

/// The last two axes swapped while the others are merged into one, which would need a copy.
Rule unmerge_transpose() {
  const Pattern x = any();
  const Pattern merged = op<Reshape>({x});
  const Pattern swapped =
      op<Transpose>({merged}, [](const Transpose& t) { return t.axes == Dims{0, 2, 1}; });
  return {"views", op<Reshape>({swapped}), [=](const Match& m, Patch& p) -> Node* {
            const Shape& shape = m[x]->shape();
            const int rank = shape.size();
            if (rank < 3) return nullptr;
            const Dims axes = order_with_last(rank, rank - 2);
            const bool swaps =
                requested_shape(m[merged]) == Shape{-1, shape[rank - 2], shape[rank - 1]} &&
                requested_shape(m.root()) == pick(shape, axes);
            return swaps ? p.transpose(m[x], axes) : nullptr;
          }};
}

/// A product whose rows are then reshaped takes its rows in that shape instead, so that what
/// follows the reshape can become its epilogue.
Rule reshape_before_product() {
  const Pattern a = any();
  const Pattern weights = any_constant();
  const Pattern bias = any_constant();
  const Pattern product = op<MatMul>({a, weights});
  return {
      "views", op<Reshape>({(product + bias) | product}), [=](const Match& m, Patch& p) -> Node* {
        const Shape& matrix = m[weights]->shape();
        Shape rows = requested_shape(m.root()).value_or(Shape());
        if (matrix.size() != 2 || m[a]->shape().size() != 2 || rows.size() < 3 ||
            m.root()->shape().back() != matrix[1] || rows.contains(0) || !is_evaluable(rows) ||
            (m[bias] != nullptr && m[bias]->rank() > 1) || matrix.contains(0) ||
            !m[a]->op.as<Reshape>()) {
          return nullptr;
        }
        rows.back() = matrix[0];
        Node* reshaped = p.add(m.root()->op, {m[a], p.list({rows.begin(), rows.end()})});
        Node* result = p.add(m[product]->op, {reshaped, m[weights]});
        if (m[bias] == nullptr) return result;
        return m[bias]->shape() == Shape{matrix[1]} ? p.apply(Fn::add, {result, m[bias]}) : nullptr;
      }};
}

}  // namespace

std::vector<Rule> view_rules() {
  return {drop_idle_view(), merge_transposes(), unmerge_transpose(), reshape_before_product()};
}

}  // namespace tilecast

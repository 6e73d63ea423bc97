// Lowers reductions: a sum of products to the matrix engine, and others to Reduce.
#include <algorithm>
#include <ranges>

#include "base/visit_dtype.h"
#include "dsl/lowering.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tilecast::dsl {
namespace {

void collect_factors(const Term& term, Terms& factors) {
  constexpr int kMostFactors = 16;
  if (term->kind == Kind::apply && term->fn == Fn::mul && count(factors) < kMostFactors) {
    for (const Term& arg : term->args) collect_factors(arg, factors);
  } else {
    factors.push_back(term);
  }
}

bool has_axis(const Terms& factors, const TermNode* axis) {
  return std::ranges::any_of(factors, [&](const Term& factor) { return factor->depends_on(axis); });
}

}  // namespace

std::optional<Factors> factors_of(const TermNode& sum, const AxisSet& axes) {
  if (sum.reduction != Reduction::sum || !is_floating(sum.dtype)) return std::nullopt;
  Terms all;
  collect_factors(sum.args[0], all);
  for (const TermNode* columns : axes | std::views::reverse) {
    Factors factors{.columns = columns};
    for (const Term& factor : all) {
      (factor->depends_on(columns) ? factors.right : factors.left).push_back(factor);
    }
    const auto is_shared = [&](const Term& axis) {
      return has_axis(factors.left, axis.get()) && has_axis(factors.right, axis.get());
    };
    if (!std::ranges::all_of(sum.axes, is_shared)) continue;
    for (const TermNode* rows : axes | std::views::reverse) {
      factors.rows = rows;
      if (!has_axis(factors.right, rows)) return factors;
    }
  }
  return std::nullopt;
}

Value Lowering::multiply(const TermNode& sum, const Factors& factors, Frame& frame) {
  const int rows = frame.slots.at(factors.rows);
  const int columns = frame.slots.at(factors.columns);
  Dims batch;
  for (int slot = 0; slot < frame.rank(); ++slot) {
    if (slot != rows && slot != columns) batch.push_back(slot);
  }
  // Each side has a frame of its own: [batch..., rows, depth...] or [batch..., depth..., columns].
  const auto side = [&](const Terms& terms, const TermNode* own, bool depth_first) {
    Frame inner{pick(frame.extents, batch)};
    for (const TermNode* axis : sum.free) {
      const auto* slot = std::ranges::find(batch, frame.slots.at(axis));
      if (slot != batch.end()) inner.slots[axis] = static_cast<int>(slot - batch.begin());
    }
    AxisSet matrix;
    for (const Term& axis : sum.axes) matrix.push_back(axis.get());
    matrix.insert(depth_first ? matrix.end() : matrix.begin(), own);
    Dim depth = 1;
    for (const TermNode* axis : matrix) {
      inner.slots[axis] = inner.rank();
      inner.extents.push_back(extent(*axis));
      if (axis != own) depth = depth * extent(*axis);
    }
    Term product = terms[0];
    for (const Term& term : terms | std::views::drop(1))
      product = make_apply(Fn::mul, {product, term});
    const Value value = lower(product, inner);
    Node* node = spread(value, inner, inner.slots_of(matrix));
    if (sum.axes.size() == 1) return node;
    std::vector<Dim> shape(node->shape().begin(), node->shape().end() - count(matrix));
    shape.insert(shape.end(),
                 {depth_first ? depth : extent(*own), depth_first ? extent(*own) : depth});
    return add(Reshape{}, {node, sizes(shape)});
  };
  Node* a = side(factors.left, factors.rows, false);
  Node* b = side(factors.right, factors.columns, true);
  MatMul op;
  if (const LoopNest* loops = std::exchange(frame.loops, nullptr)) {
    op.tiling = loops->of_product(factors.rows, factors.columns);
  }
  Node* product = add(op, {a, b});
  const Dims slots =
      (batch + Dims{rows, columns}).slice(frame.rank() - product->rank(), frame.rank());
  std::uint32_t full = 1U << rows | 1U << columns;
  for (int axis = 0; axis < slots.size(); ++axis) {
    const bool used = (frame.slots_of(sum.free) >> slots[axis] & 1) != 0;
    if (used && product->shape()[axis] != 1) full |= 1U << slots[axis];
  }
  return {place(product, slots, frame.rank()), full};
}

Value Lowering::reduce(const TermNode& term, Frame& frame) {
  AxisSet axes = term.free;
  std::ranges::sort(axes, {}, [&](const TermNode* axis) { return frame.slots.at(axis); });
  if (const std::optional<Factors> factors = factors_of(term, axes)) {
    return multiply(term, *factors, frame);
  }
  // One axis borrows a slot of its size that the body leaves idle. Otherwise they get new ones.
  Frame inner{frame.extents, frame.slots};
  int borrowed = -1;
  for (int slot = 0; term.axes.size() == 1 && slot < frame.rank(); ++slot) {
    const bool idle = (frame.slots_of(axes) >> slot & 1) == 0;
    if (idle && frame.extents[slot] == extent(*term.axes[0])) borrowed = slot;
  }
  std::uint32_t reduced = 0;
  std::vector<Dim> from_end;
  Dim summands = 1;
  for (const Term& axis : term.axes) {
    const int slot = inner.slots[axis.get()] = borrowed >= 0 ? borrowed : inner.rank();
    if (borrowed < 0) inner.extents.push_back(extent(*axis));
    reduced |= 1U << slot;
    from_end.emplace_back(slot - frame.rank() - (borrowed >= 0 ? 0 : count(term.axes)));
    summands = summands * extent(*axis);
  }
  const Value body = lower(term.args[0], inner);
  Node* node = spread(body, inner, reduced);
  const Reduce op{.reduction = term.reduction, .keeps_axes = borrowed >= 0, .joins = true};
  if (from_end.size() > 1 && term.args[0]->kind != Kind::read) {
    // The last axis goes first, in the kernel that computes the elements.
    node = add(op, {cast(node, compute_dtype(term.dtype)), list({-1})});
    node = cast(add(op, {node, list({from_end.begin() + 1, from_end.end()})}), term.dtype);
  } else {
    node = add(op, {node, list(from_end)});
    if (term.reduction == Reduction::sum && node->op) summands_[node] = summands;
  }
  return {node, body.slots & ~reduced};
}

Node* Lowering::as_mean(const Node* sum, const Term& divisor, bool reciprocal) {
  const auto found = summands_.find(sum);
  if (found == summands_.end() || !is_floating(sum->dtype())) return nullptr;
  const Dim summands = found->second;
  if (divisor->kind == Kind::constant) {
    const auto size = static_cast<double>(summands.value());
    if (!summands.known() || divisor->value.as<double>() != (reciprocal ? 1 / size : size)) {
      return nullptr;
    }
  } else if (reciprocal || divisor->fn != Fn::cast || !divisor->args[0]->is_size() ||
             evaluate(divisor->args[0], sizes_) != summands) {
    return nullptr;
  }
  Reduce mean = *sum->op.as<Reduce>();
  mean.averages = true;
  return add(mean, sum->inputs);
}

}  // namespace tilecast::dsl

// Whether elements share an address.
#include "tensor/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "base/integers.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

/// A step that may be taken from 0 to `most` times.
struct Term {
  int64_t step;
  int64_t most;
};

/// Whether steps can add up to `target`. The terms go from the largest step to the smallest.
bool can_reach(std::span<const Term> terms, int64_t target) {
  if (terms.empty()) return target == 0;
  const auto [step, most] = terms[0];
  int64_t rest = 0;
  int64_t divisor = step;
  for (const Term& term : terms.subspan(1)) {
    rest += term.step * term.most;
    divisor = std::gcd(divisor, term.step);
  }
  if (target < 0 || target % divisor != 0) return false;
  const int64_t fewest = ceil_div(std::max<int64_t>(target - rest, 0), step);
  for (int64_t taken = std::min(most, target / step); taken >= fewest; --taken) {
    if (can_reach(terms.subspan(1), target - taken * step)) return true;
  }
  return false;
}

/// Keeps the order that can_reach needs, and joins equal steps.
void add_term(std::vector<Term>& terms, int64_t stride, int64_t most) {
  const int64_t step = std::abs(stride);
  if (step == 0 || most == 0) return;
  const auto at = std::ranges::lower_bound(terms, step, std::greater(), &Term::step);
  if (at != terms.end() && at->step == step) {
    at->most += most;
  } else {
    terms.insert(at, {step, most});
  }
}

Range byte_span(const Tensor& tensor) {
  const auto base = reinterpret_cast<std::intptr_t>(tensor.storage()->address());
  const auto [low, high] = tensor.layout().extent();
  return {base + low * size_of(tensor.dtype()), base + high * size_of(tensor.dtype())};
}

}  // namespace

bool is_nested(const Layout& layout) {
  const Dims order = layout.axis_order();
  int64_t reach = 0;
  for (int i = order.size() - 1; i >= 0; --i) {
    const int64_t size = layout.shape[order[i]];
    const int64_t step = std::abs(layout.strides[order[i]]);
    if (size > 1 && step <= reach) return false;
    reach += (size - 1) * step;
  }
  return true;
}

bool overlaps_itself(const Layout& layout) {
  if (layout.is_contiguous() || is_nested(layout)) return false;
  // Two elements first differ on some axis: by 1 or more there, and either way on the later ones.
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    std::vector<Term> terms;
    add_term(terms, layout.strides[axis], layout.shape[axis] - 2);
    int64_t target = -std::abs(layout.strides[axis]);
    for (int later = axis + 1; later < layout.rank(); ++later) {
      add_term(terms, layout.strides[later], 2 * (layout.shape[later] - 1));
      target += std::abs(layout.strides[later]) * (layout.shape[later] - 1);
    }
    if (can_reach(terms, target)) return true;
  }
  return false;
}

bool spans_intersect(const Tensor& a, const Tensor& b) {
  const Range x = byte_span(a);
  const Range y = byte_span(b);
  return std::max(x.begin, y.begin) < std::min(x.end, y.end);
}

bool shares_memory(const Tensor& a, const Tensor& b) {
  // Views of one deferred copy have no address yet, but their places in it can be compared.
  const bool deferred = a.is_deferred() || b.is_deferred();
  if (deferred ? a.storage() != b.storage() : !spans_intersect(a, b)) return false;
  if (a.numel() == 0 || b.numel() == 0) return false;
  // Steps up from the first byte of one must meet steps down from the last byte of the other.
  std::vector<Term> terms;
  for (const Tensor* tensor : {&a, &b}) {
    const int64_t size = size_of(tensor->dtype());
    add_term(terms, 1, size - 1);
    for (int axis = 0; axis < tensor->dim(); ++axis) {
      add_term(terms, tensor->strides()[axis] * size, tensor->shape()[axis] - 1);
    }
  }
  return can_reach(terms, byte_span(b).end - 1 - byte_span(a).begin);
}

}  // namespace tilecast

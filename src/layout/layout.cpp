// Views as arithmetic on shapes and strides.
#include <tilecast/layout.h>

#include <algorithm>
#include <cstdlib>

#include "base/check.h"
#include "base/integers.h"
#include "base/limits.h"
#include "layout/axes.h"

namespace tilecast {

Layout Layout::dense(const Dims& shape) { return dense(shape, iota(shape.size())); }

Layout Layout::dense(const Dims& shape, const Dims& order) {
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    const int64_t size = shape[order[i]];
    check(size >= 0, "shape {} has a negative size", shape);
    layout.strides[order[i]] = stride;
    const bool overflow = __builtin_mul_overflow(stride, std::max<int64_t>(size, 1), &stride);
    check(!overflow && stride <= kMaxElements, "shape {} has too many elements; the limit is 2^40",
          shape);
  }
  return layout;
}

int64_t Layout::numel() const { return product(shape); }

bool Layout::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return numel() == 0;
    expected *= shape[axis];
  }
  return true;
}

Dims Layout::axis_order() const {
  Dims places;
  Dims sorted;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] <= 1 || strides[axis] == 0) continue;
    places.push_back(axis);
    int at = sorted.size();
    while (at > 0 && std::abs(strides[sorted[at - 1]]) < std::abs(strides[axis])) --at;
    sorted.insert(at, axis);
  }
  Dims order = iota(rank());
  for (int i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

std::pair<int64_t, int64_t> Layout::extent() const {
  if (numel() == 0) return {offset, offset};
  std::pair<int64_t, int64_t> extent{offset, offset + 1};
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis];
    (reach < 0 ? extent.first : extent.second) += reach;
  }
  return extent;
}

Layout Layout::permuted(const Dims& axes) const {
  return {pick(shape, axes), pick(strides, axes), offset};
}

Layout Layout::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Layout Layout::selected(int64_t axis, int64_t index) const {
  Layout result = *this;
  result.offset += index * strides[axis];
  result.shape.erase(axis);
  result.strides.erase(axis);
  return result;
}

Layout Layout::with_axis(int64_t axis, int64_t size, int64_t stride) const {
  Layout result = *this;
  result.shape.insert(axis, size);
  result.strides.insert(axis, stride);
  return result;
}

Layout Layout::broadcast_to(const Dims& target) const {
  Layout result{target, Dims::filled(target.size(), 0), offset};
  const int added = target.size() - rank();
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == target[added + axis]) result.strides[added + axis] = strides[axis];
  }
  return result;
}

std::optional<Layout> Layout::reshaped(const Dims& target) const {
  if (numel() == 0) return Layout{target, dense(target).strides, offset};
  // From the inside out, each new axis takes its share of a run of evenly spaced elements.
  Layout result{target, target, offset};
  int unread = rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (int axis = target.size() - 1; axis >= 0; --axis) {
    while (run % target[axis] != 0) {
      --unread;
      if (shape[unread] == 1) continue;
      if (run == 1) stride = strides[unread];
      if (strides[unread] != stride * run) return std::nullopt;
      run *= shape[unread];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return result;
}

}  // namespace tilecast

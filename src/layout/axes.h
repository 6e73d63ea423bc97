// Lists of axes, and the merging of axes that several layouts walk alike.
#pragma once

#include <tilecast/layout.h>

#include <span>
#include <vector>

#include "base/integers.h"

namespace tilecast {

/// The axes 0 to `rank` - 1, which is also the row-major order.
Dims iota(int rank);
/// The row-major order, but for `axis`, which is innermost.
Dims order_with_last(int rank, int64_t axis);
/// The permutation that undoes `axes`.
Dims inverse(const Dims& axes);

/// An axis that may count from the end, as one that counts from the front.
int normalize_axis(int64_t axis, int rank);
/// The same for a list, which may not name an axis twice.
Dims normalize_axes(std::span<const int64_t> axes, int rank);

[[noreturn]] void throw_bad_index(int64_t index, int64_t size, int64_t axis);

/// An index into `axis` of `size` that may count from the end, as one that counts from the front.
inline int64_t normalize_index(int64_t index, int64_t size, int64_t axis) {
  if (index < -size || index >= size) throw_bad_index(index, size, axis);
  return index < 0 ? index + size : index;
}

template <class T>
PerAxis<T> pick(const PerAxis<T>& items, const Dims& axes) {
  PerAxis<T> result;
  for (const int64_t axis : axes) result.push_back(items[axis]);
  return result;
}

template <class T>
T product(const PerAxis<T>& items) {
  T result = 1;
  for (const T& item : items) result = result * item;
  return result;
}

/// How many elements `layout` addresses, where a broadcast one counts once.
inline int64_t distinct_elements(const Layout& layout) {
  int64_t elements = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] != 0 || layout.shape[axis] == 0) elements *= layout.shape[axis];
  }
  return elements;
}

/// Several layouts of one shape, on as few axes as they allow.
struct MergedAxes {
  Dims shape;
  std::vector<Dims> strides;  ///< One list for each layout.

  MergedAxes() = default;
  /// Takes the axes in `order`, outermost first, drops those of size 1 and joins neighbours.
  MergedAxes(std::span<const Layout> layouts, const Dims& order);
  /// The same, in the order in which the first layout lies in memory.
  explicit MergedAxes(std::span<const Layout> layouts)
      : MergedAxes(layouts, layouts.front().axis_order()) {}

  int64_t numel() const { return product(shape); }

  /// Removes an axis; returns its size and stores its strides. An axis below 0 is a unit axis.
  int64_t take(int axis, std::vector<int64_t>& taken_strides);

  /// Stores each layout's distance from its first element to element number `index`.
  void locate(int64_t index, int64_t* offsets) const {
    const int layouts = count(strides);
    for (int i = 0; i < layouts; ++i) offsets[i] = 0;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      const int64_t outer = axis > 0 ? index / shape[axis] : 0;
      const int64_t position = index - outer * shape[axis];
      for (int i = 0; i < layouts; ++i) offsets[i] += position * strides[i][axis];
      index = outer;
    }
  }
};

}  // namespace tilecast

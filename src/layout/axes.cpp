// Lists of axes, and the merging of axes that several layouts walk alike.
#include "layout/axes.h"

#include "base/check.h"

namespace tilecast {

Dims iota(int rank) {
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Dims order_with_last(int rank, int64_t axis) {
  Dims order = iota(rank);
  order.erase(axis);
  order.push_back(axis);
  return order;
}

Dims inverse(const Dims& axes) {
  Dims result = axes;
  for (int i = 0; i < axes.size(); ++i) result[axes[i]] = i;
  return result;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::index, "axis {} is out of range for a tensor of {} axes", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims normalize_axes(std::span<const int64_t> axes, int rank) {
  Dims result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    check(!result.contains(axis), "axis {} is named twice", given);
    result.push_back(axis);
  }
  return result;
}

void throw_bad_index(int64_t index, int64_t size, int64_t axis) {
  fail(ErrorKind::index, "index {} is out of range for axis {} of size {}", index, axis, size);
}

MergedAxes::MergedAxes(std::span<const Layout> layouts, const Dims& order)
    : strides(layouts.size()) {
  for (const int64_t axis : order) {
    const int64_t size = layouts.front().shape[axis];
    if (size == 1) continue;
    bool joins = !shape.empty();
    for (int i = 0; joins && i < count(layouts); ++i) {
      joins = strides[i].back() == layouts[i].strides[axis] * size;
    }
    if (joins) {
      shape.back() *= size;
    } else {
      shape.push_back(size);
    }
    for (int i = 0; i < count(layouts); ++i) {
      if (joins) strides[i].pop_back();
      strides[i].push_back(layouts[i].strides[axis]);
    }
  }
}

int64_t MergedAxes::take(int axis, std::vector<int64_t>& taken_strides) {
  taken_strides.assign(strides.size(), 0);
  if (axis < 0) return 1;
  for (int i = 0; i < count(strides); ++i) {
    taken_strides[i] = strides[i][axis];
    strides[i].erase(axis);
  }
  const int64_t size = shape[axis];
  shape.erase(axis);
  return size;
}

}  // namespace tilecast

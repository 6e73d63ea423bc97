// A view whose positions are affine functions of its own.
#include "ops/affine.h"

#include <algorithm>

#include "ops/schedule.h"

namespace tilecast {

void AffineView::infer(Inference& in) const {
  const Shape shape = shape_from(in, 1);
  check(std::ranges::none_of(shape, [](Dim size) { return below(size, 0); }),
        "{} would have shape {}", text, shape);
  for (int axis = 0; axis < in.rank(0); ++axis) {
    const std::vector<Dim> map = in.elements(2 + axis);
    check(count(map) == shape.size() + 1, "{} has {} steps for {} axes", text, map.size(),
          shape.size());
    if (!is_known(shape) || shape.contains(0) || !std::ranges::all_of(map, &Dim::known)) continue;
    Dim low = map.back();
    Dim high = map.back();
    for (int i = 0; i < shape.size(); ++i) {
      const Dim reach = map[i] * (shape[i] - 1);
      low = low + min(reach, 0);
      high = high + max(reach, 0);
    }
    if (below(low, 0) || below(in.shape(0)[axis], high + 1)) {
      fail(ErrorKind::index, "{} reads positions {} to {} of axis {} of {}", text, low, high, axis,
           in.describe(0));
    }
  }
  in.set_shape(shape);
}

Operand AffineView::prepare(Call& call) {
  const Layout& data = call[0].layout;
  const Dims shape = call.result_shape();
  Layout view{shape, Dims::filled(shape.size(), 0), data.offset};
  for (int axis = 0; axis < data.rank(); ++axis) {
    const std::vector<int64_t> map = call.integers(2 + axis);
    for (int i = 0; i < shape.size(); ++i) {
      if (shape[i] > 1) view.strides[i] += map[i] * data.strides[axis];
    }
    view.offset += map.back() * data.strides[axis];
  }
  return call[0].with(view);
}

}  // namespace tilecast

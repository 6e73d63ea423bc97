// Sliding windows along an axis, as a view.
#include "ops/unfold.h"

#include "ops/schedule.h"

namespace tilecast {

void Unfold::infer(Inference& in) const {
  Shape shape = in.shape(0);
  Dim& length = shape[normalize_axis(axis, shape.size())];
  check(size >= 0 && step >= 1 && !below(length, size),
        "axis {} of {} has no windows of size {} and step {}", axis, in.describe(0), size, step);
  length = (length - size) / step + 1;
  shape.push_back(size);
  in.set_shape(shape);
}

Operand Unfold::prepare(Call& call) const {
  const Layout& layout = call[0].layout;
  const int at = normalize_axis(axis, layout.rank());
  const int64_t windows = call.result_shape()[at];
  return call[0].with(layout.sliced(at, 0, windows, windows > 1 ? step : 1)
                          .with_axis(layout.rank(), size, layout.strides[at]));
}

}  // namespace tilecast

// The statistics of an instance norm, which an elementwise operator then applies.
#include "ops/moments.h"

#include "kernels/moments.h"
#include "layout/axes.h"
#include "ops/schedule.h"

namespace tilecast {

void Moments::infer(Inference& in) {
  check(in.dtype(0) == DType::float32 && in.rank(0) >= 3, "only float32 images have moments");
  const Shape& shape = in.shape(0);
  in.set_shape(Shape{shape[0], shape[1] * 2} + Shape::filled(shape.size() - 2, 1));
}

Operand Moments::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Dims& shape = call[0].shape();
  const Operand images = call[0].with(call[0].layout.permuted(order_with_last(shape.size(), 1)));
  const Operand pixels = schedule.contiguous_along(
      schedule.reshape(images, {shape[0], product(shape.slice(2, shape.size())), shape[1]}), 2);
  const Operand blocks =
      schedule.temporary(DType::float32, Layout::dense(block_moments_shape(pixels.layout)));
  schedule.launch(block_moments_kernel(pixels.layout), {blocks, pixels});
  const Operand out = call.allocate(iota(shape.size()));
  schedule.launch(join_moments_kernel(pixels.layout, epsilon), {out, blocks});
  return out;
}

}  // namespace tilecast

// Convolution in float64.
#include "ops/wide_conv.h"

#include "kernels/window_rows.h"
#include "ops/assemble.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {

void WideConv::infer(Inference& in) const {
  in.expect_same_dtype(1, 2);
  const Fact image{DType::float32, in.shape(0), {}, {}, in.fact(0).name};
  const Fact filters{DType::float32, in.shape(1), {}, {}, in.fact(1).name};
  const std::array facts{&image, &filters};
  Inference narrow(facts, nullptr);
  Conv{window, groups}.infer(narrow);
  in.set_shape(*narrow.result().shape);
}

Operand WideConv::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Dims& filters = call[1].shape();
  const WindowGeometry geometry = window.geometry(call, filters.slice(2, filters.size()));
  const Dims pads = Dims{0, 0} + geometry.pads_before + Dims{0, 0} + geometry.pads_after;
  const Operand image = schedule.call(Pad{}, {call[0], schedule.constant(integer_list(pads)),
                                              schedule.constant(scalar_tensor(0, call.dtype(0)))});
  const Dims& strides = image.layout.strides;
  const int64_t images = image.shape()[0];
  Layout windows{Dims{images, groups, filters[1]} + geometry.kernel + geometry.output,
                 {strides[0], filters[1] * strides[1], strides[1]},
                 image.layout.offset};
  for (const Dims& steps : {geometry.dilations, geometry.strides}) {
    for (int axis = 0; axis < steps.size(); ++axis) {
      windows.strides.push_back(steps[axis] * strides[2 + axis]);
    }
  }
  const int64_t depth = product(filters.slice(1, filters.size()));
  const Operand y = schedule.call(
      MatMul{},
      {schedule.reshape(call[1], {groups, filters[0] / groups, depth}),
       schedule.reshape(image.with(windows), {images, groups, depth, product(geometry.output)})});
  return schedule.reshape(y, call.result_shape());
}

}  // namespace tilecast

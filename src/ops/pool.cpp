// Max and average pooling, on the matrix engine's channelwise microkernels.
#include "ops/pool.h"

#include <algorithm>
#include <limits>

#include "expr/formulas.h"
#include "kernels/matrix_engine.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// How many elements each window averages, in row-major order of the windows. Padding may count,
/// but what overhangs the padding never does.
std::vector<double> window_sizes(const Dims& image, const WindowGeometry& window,
                                 bool with_padding) {
  std::vector<double> sizes{1};
  for (int axis = 0; axis < window.kernel.size(); ++axis) {
    const int64_t low = with_padding ? -window.pads_before[axis] : 0;
    const int64_t high = image[2 + axis] + (with_padding ? window.pads_after[axis] : 0);
    std::vector<double> longer;
    for (const double outer : sizes) {
      for (int64_t place = 0; place < window.output[axis]; ++place) {
        int64_t at = place * window.strides[axis] - window.pads_before[axis];
        double taps = 0;
        for (int64_t tap = 0; tap < window.kernel[axis]; ++tap, at += window.dilations[axis]) {
          taps += low <= at && at < high ? 1 : 0;
        }
        longer.push_back(outer * taps);
      }
    }
    sizes = std::move(longer);
  }
  return sizes;
}

}  // namespace

void Pool::infer(Inference& in) const {
  in.expect_float32();
  const Shape pixels = window.fit(in, to_shape(kernel)).output;
  in.set_shape(in.shape(0).slice(0, 2) + pixels);
}

Operand Pool::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const WindowGeometry geometry = window.geometry(call, kernel);
  const Operand image = schedule.contiguous_along(call[0], 1);
  const Operand out = call.allocate(channels_last(image.rank()));
  const int64_t images = image.shape()[0];
  const int64_t channels = image.shape()[1];
  const int64_t pixels = product(geometry.output);
  const bool averages = kind != Kind::max;

  const Layout per_image{{images, 1, 1}, {image.layout.strides[0], 0, 0}};
  Product pooling{
      .combine = averages ? Combine::depthwise : Combine::maximum,
      .c = Layout::dense({images, pixels, channels}),
      .a = per_image,
      .b = Layout{}.broadcast_to(per_image.shape),
      .window = WindowRows::by_pixel(image.layout, geometry,
                                     averages ? 0 : -std::numeric_limits<float>::infinity())};
  if (!averages) {
    launch_product(schedule, "pool", std::move(pooling), no_epilogue(),
                   std::array{out, image, image});
    return out;
  }
  const Tensor ones = empty(numbers_of(panel_shape({product(kernel), channels})));
  std::fill_n(ones.mutable_data<float>(), ones.numel(), 1.0F);
  const Operand sizes = schedule.constant(
      from_doubles(window_sizes(image.shape(), geometry, kind == Kind::average_with_padding),
                   {pixels, 1}, DType::float32));
  pooling.extras = {sizes.layout.broadcast_to(pooling.c.shape)};
  launch_product(schedule, "pool", std::move(pooling),
                 no_epilogue() / Expr::input(1, DType::float32),
                 std::array{out, image, schedule.constant(ones), sizes});
  return out;
}

}  // namespace tilecast

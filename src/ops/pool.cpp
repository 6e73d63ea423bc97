// Max and average pooling: on the matrix engine's channelwise microkernels where channels are
// contiguous, and otherwise as a resampling.
#include "ops/pool.h"

#include <algorithm>
#include <limits>

#include "expr/formulas.h"
#include "kernels/matrix_engine.h"
#include "ops/byte_products.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/resample.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Padding may count towards an average, but what overhangs the padding never does.
Taps window_taps(const WindowGeometry& window, int axis, int64_t size, Pool::Kind kind) {
  const int64_t high = size + window.pads_after[axis];
  Taps taps;
  for (int64_t place = 0; place < window.output[axis]; ++place) {
    int64_t at = place * window.strides[axis] - window.pads_before[axis];
    double counted = 0;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap, at += window.dilations[axis]) {
      const bool inside = 0 <= at && at < size;
      if (inside) taps.add(at);
      if (kind == Pool::Kind::average_with_padding ? at < high : inside) ++counted;
    }
    taps.finish(kind == Pool::Kind::sum ? 1 : counted);
  }
  return taps;
}

/// How many elements each window averages, in row-major order of the windows.
std::vector<double> window_sizes(std::span<const Taps> axes) {
  std::vector<double> sizes{1};
  for (const Taps& taps : axes) {
    std::vector<double> longer;
    for (const double outer : sizes) {
      for (const double divisor : taps.divisors) longer.push_back(outer * divisor);
    }
    sizes = std::move(longer);
  }
  return sizes;
}

/// For a float32 image with contiguous channels. `divisors` is empty for a maximum.
Operand pool_pixels(Call& call, const WindowGeometry& geometry,
                    const std::vector<double>& divisors) {
  Schedule& schedule = call.schedule;
  const Operand& image = call[0];
  const Operand out = call.allocate(channels_last(image.rank()));
  const int64_t images = image.shape()[0];
  const int64_t channels = image.shape()[1];
  const int64_t pixels = product(geometry.output);
  const bool averages = !divisors.empty();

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
  const Tensor ones = empty(numbers_of(panel_shape({product(geometry.kernel), channels})));
  std::fill_n(ones.mutable_data<float>(), ones.numel(), 1.0F);
  const Operand sizes = schedule.constant(from_doubles(divisors, {pixels, 1}, DType::float32));
  pooling.extras = {sizes.layout.broadcast_to(pooling.c.shape)};
  launch_product(schedule, "pool", std::move(pooling),
                 no_epilogue() / Expr::input(1, DType::float32),
                 std::array{out, image, schedule.constant(ones), sizes});
  return out;
}

void expect_pooled_dtype(const Inference& in, bool averages) {
  averages ? in.expect_floats(0) : expect_resampled_dtype(in);
}

}  // namespace

void Pool::infer(Inference& in) const {
  expect_pooled_dtype(in, kind != Kind::max);
  const Shape pixels = window.fit(in, to_shape(kernel)).output;
  in.set_shape(in.shape(0).slice(0, 2) + pixels);
}

Operand Pool::prepare(Call& call) const {
  const WindowGeometry geometry = window.geometry(call, kernel);
  const bool on_cpu = call.schedule.device() == Device::cpu;
  if (on_cpu && call.dtype(0) == DType::uint8) {
    if (const std::optional<Operand> out = pool_bytes(call, geometry)) return *out;
  }
  const Layout& image = call[0].layout;
  std::vector<Taps> taps(2);
  for (int axis = 0; axis < kernel.size(); ++axis) {
    call.schedule.expect_table(geometry.output[axis], kernel[axis]);
    taps.push_back(window_taps(geometry, axis, image.shape[2 + axis], kind));
  }
  // With fewer channels than a panel, the microkernel's vectors would be mostly empty.
  if (on_cpu && call.dtype(0) == DType::float32 && image.strides[1] == 1 &&
      image.shape[1] >= kPanel) {
    if (kind != Kind::max) {
      call.schedule.expect_table(product(geometry.output));
      call.schedule.expect_table(product(kernel), image.shape[1] / 8);
    }
    return pool_pixels(
        call, geometry,
        kind == Kind::max ? std::vector<double>() : window_sizes(std::span(taps).subspan(2)));
  }
  return resample(call, "pool", kind == Kind::max ? Blend::maximum : Blend::average,
                  std::move(taps));
}

void AdaptivePool::infer(Inference& in) const {
  expect_pooled_dtype(in, averages);
  const int first = in.rank(0) - sizes.size();
  if (first < 0 || sizes.empty() || std::ranges::min(sizes) < 0 ||
      in.shape(0).slice(first, in.rank(0)).contains(0)) {
    fail(ErrorKind::value, "{} cannot be pooled to sizes {}", in.describe(0), sizes);
  }
  in.set_shape(in.shape(0).slice(0, first) + to_shape(sizes));
}

Operand AdaptivePool::prepare(Call& call) const {
  const int rank = call.rank(0);
  const int first = rank - sizes.size();
  if (product(sizes) == 1) {
    const Operand axes = call.schedule.constant(integer_list(iota(rank).slice(first, rank)));
    return call.schedule.call(Reduce{averages ? Reduction::sum : Reduction::max, true, averages},
                              {call[0], axes});
  }
  std::vector<Taps> taps(rank);
  for (int axis = first; axis < rank; ++axis) {
    const int64_t size = call[0].shape()[axis];
    const int64_t results = sizes[axis - first];
    if (results != size) call.schedule.expect_table(size + results);
    for (int64_t i = 0; i < results && results != size; ++i) {
      const Range covered{i * size / results, ceil_div((i + 1) * size, results)};
      for (int64_t at = covered.begin; at < covered.end; ++at) taps[axis].add(at);
      taps[axis].finish(covered.size());
    }
  }
  return resample(call, "adaptive_pool", averages ? Blend::average : Blend::maximum,
                  std::move(taps));
}

}  // namespace tilecast

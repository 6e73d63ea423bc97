// Transposed convolution. A pointwise convolution makes each pixel's patch of the result, and the
// patches are then added where they overlap, so no product with an inserted zero is computed.
#include "ops/conv_transpose.h"

#include "expr/formulas.h"
#include "kernels/resample.h"
#include "layout/axes.h"
#include "ops/backend.h"
#include "ops/conv.h"
#include "ops/wide_conv.h"

namespace tilecast {
namespace {

/// The shape of the pointwise filters, whose outputs run over groups, taps and then channels.
Shape pointwise_shape(const Shape& filters, int64_t groups) {
  check(filters.size() >= 3, "the weights {} need at least 3 axes", filters);
  check(groups >= 1 && !differ(filters[0] / groups * groups, filters[0]),
        "{} input channels cannot be split into {} groups", filters[0], groups);
  return Shape{product(filters.slice(1, filters.size())) * groups, filters[0] / groups} +
         Shape::filled(filters.size() - 2, 1);
}

Operand pointwise_filters(Schedule& schedule, const Operand& filters, int64_t groups) {
  const Dims& shape = filters.shape();
  const Operand grouped = schedule.reshape(
      filters, {groups, shape[0] / groups, shape[1], product(shape.slice(2, shape.size()))});
  return schedule.reshape(grouped.with(grouped.layout.permuted({0, 3, 2, 1})),
                          numbers_of(pointwise_shape(to_shape(shape), groups)));
}

Shape filter_shape(const ConvTranspose& op, const Inference& in) {
  return op.packed_shape.empty() ? in.shape(1) : to_shape(op.packed_shape);
}

/// The result's spatial sizes, and what is cut off before each.
Window::Fit fit_result(const ConvTranspose& op, const Inference& in, const Shape& kernel) {
  const int rank = kernel.size();
  const Window window = op.window.spelled_out(in, kernel);
  const Dims extra = or_filled(op.output_padding, rank, 0, "output_padding");
  const Dims sizes = or_filled(op.output_shape, rank, 0, "output_shape");
  Window::Fit fit;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim size = in.shape(0)[2 + axis];
    const Dim full = (size - 1) * window.strides[axis] +
                     (kernel[axis] - 1) * window.dilations[axis] + extra[axis] + 1;
    Dim before = window.pads[axis];
    Dim output = full - (window.pads[axis] + window.pads[rank + axis]);
    if (!op.output_shape.empty() || window.padding != Window::Padding::given) {
      output = op.output_shape.empty() ? size * window.strides[axis] : sizes[axis];
      const Dim total = max(full - output, 0);
      before = window.padding == Window::Padding::same_upper ? total / 2 : total - total / 2;
    }
    if (below(output, 0)) {
      fail(ErrorKind::value, "the pads {} take more off axis {} than the {} that {} gives",
           window.pads, 2 + axis, full, in.describe(0));
    }
    fit.output.push_back(output);
    fit.before.push_back(before);
  }
  return fit;
}

/// The patches where each channel has one filter of its own, and so there is nothing to add up.
/// Packed or not, a channel's part of `filters` starts with its taps.
Operand scaled_patches(Schedule& schedule, const Operand& image, const Operand& filters,
                       int64_t taps) {
  const int64_t channels = image.shape()[1];
  const Operand rows = schedule.reshape(filters, {channels, filters.layout.numel() / channels});
  Operand weights = schedule.to_order(rows.with(rows.layout.sliced(1, 0, taps)), {1, 0});
  while (weights.rank() < image.rank()) {
    weights.layout = weights.layout.with_axis(weights.rank(), 1);
  }
  const int rank = image.rank() + 1;
  const Expr product = Expr::input(0, image.dtype) * Expr::input(1, image.dtype);
  return schedule.map(product, {image.with(image.layout.with_axis(2, 1)), weights},
                      Dims{0} + iota(rank).slice(3, rank) + Dims{2, 1});
}

/// [images, groups, taps and channels, spatial...].
Operand patches_of(const ConvTranspose& op, Call& call) {
  Schedule& schedule = call.schedule;
  const Shape filters = filter_shape(op, call);
  Conv packed;
  packed.groups = op.groups;
  packed.packed_shape = numbers_of(pointwise_shape(filters, op.groups));
  const int64_t outputs = packed.packed_shape[0] / op.groups;
  if (is_depthwise(filters, op.groups) && outputs > 1) {
    return scaled_patches(schedule, call[0], call[1], outputs);
  }
  const Operand patches =
      op.packed_shape.empty()
          ? schedule.call(conv_for(call.dtype(0), {}, op.groups),
                          {call[0], pointwise_filters(schedule, call[1], op.groups)})
          : schedule.call(packed, {call[0], call[1]});
  const Layout& all = patches.layout;
  return patches.with(all.sliced(1, 0, op.groups, outputs).with_axis(2, outputs, all.strides[1]));
}

/// The patches' elements as the taps of [images, groups, channels, spatial...].
Resampling overlap(const ConvTranspose& op, const Call& call, const Layout& patches,
                   const Layout& out) {
  const Shape filters = filter_shape(op, call);
  const Shape kernel = filters.slice(2, filters.size());
  const Window window = op.window.spelled_out(call, kernel);
  const Dims before = numbers_of(fit_result(op, call, kernel).before);
  const Dims groups{out.shape[0], op.groups, filters[1].value()};
  int64_t tap_stride = patches.shape[2] * patches.strides[2];

  Resampling sum{Blend::sum, *out.reshaped(groups + out.shape.slice(2, out.rank())),
                 Layout{groups, patches.strides.slice(0, 3)}, std::vector<Taps>(3), false};
  for (int axis = 0; axis < kernel.size(); ++axis) {
    // A tap's position is its offset, since it depends on both the pixel and the place in its
    // patch.
    sum.in = sum.in.with_axis(sum.in.rank(), 1, 1);
    tap_stride /= kernel[axis].value();
    call.schedule.expect_table(out.shape[2 + axis],
                               ceil_div(kernel[axis].value(), window.strides[axis]));
    Taps& taps = sum.taps.emplace_back();
    for (int64_t at = 0; at < out.shape[2 + axis]; ++at) {
      for (int64_t tap = 0; tap < kernel[axis].value(); ++tap) {
        const int64_t corner = at + before[axis] - tap * window.dilations[axis];
        const int64_t pixel = corner / window.strides[axis];
        if (corner < 0 || corner % window.strides[axis] != 0 || pixel >= patches.shape[3 + axis]) {
          continue;
        }
        taps.add(pixel * patches.strides[3 + axis] + tap * tap_stride);
      }
      taps.finish();
    }
  }
  return sum;
}

}  // namespace

void PackTransposedFilters::infer(Inference& in) const {
  const Fact pointwise{in.dtype(0), pointwise_shape(in.shape(0), groups)};
  const Fact* const input = &pointwise;
  Inference packed({&input, 1}, nullptr);
  PackFilters{groups}.infer(packed);
  in.set_shape(*packed.result().shape);
}

Operand PackTransposedFilters::prepare(Call& call) const {
  return call.schedule.call(PackFilters{groups},
                            {pointwise_filters(call.schedule, call[0], groups)});
}

void ConvTranspose::infer(Inference& in) const {
  in.expect_floats(0);
  in.expect_same_dtype(1, 2);
  const Shape filters = filter_shape(*this, in);
  const Shape pointwise = pointwise_shape(filters, groups);
  if (!packed_shape.empty()) check_packed_filters(in, pointwise, groups);
  const Shape pixels = fit_result(*this, in, filters.slice(2, filters.size())).output;
  if (differ(in.shape(0)[1], filters[0])) {
    fail(ErrorKind::value, "the weights expect {} input channels, but {} has {}", filters[0],
         in.describe(0), in.shape(0)[1]);
  }
  in.set_shape(Shape{in.shape(0)[0], filters[1] * groups} + pixels);
}

Operand ConvTranspose::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Operand patches = patches_of(*this, call);
  const Operand out = call.allocate(channels_last(call.rank(0)));
  schedule.backend().resample(schedule, "overlap_patches",
                              overlap(*this, call, patches.layout, out.layout), out, patches);
  return out;
}

std::optional<Packing> ConvTranspose::pack(const Inference& in) const {
  const Tensor& filters = in.fact(1).constant;
  if (!packed_shape.empty() || filters.dtype() != DType::float32) return {};
  ConvTranspose packed = *this;
  packed.packed_shape = filters.shape();
  return Packing{PackTransposedFilters{groups}, packed};
}

}  // namespace tilecast

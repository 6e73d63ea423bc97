// Convolution, as a matrix product whose rows are windows of the image.
#include "ops/conv.h"

#include <cmath>

#include "kernels/matrix_engine.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/narrow_conv.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/schedule.h"
#include "ops/winograd.h"

namespace tilecast {
namespace {

/// How filters are laid out as a matrix. It follows from their shape alone.
enum class Form : std::uint8_t {
  depthwise,  ///< One matrix of [taps, channels].
  by_line,    ///< Rows in the filters' own order: channel, then tap.
  by_pixel,   ///< Rows by tap, then channel.
};

Form form_of(const Shape& filters, int64_t groups) {
  // So few channels make too short a run for the microkernel. A line of the window is longer.
  constexpr int64_t kFewChannels = 4;
  if (is_depthwise(filters, groups)) return Form::depthwise;
  return below(filters[1], kFewChannels + 1) ? Form::by_line : Form::by_pixel;
}

/// The matrices [groups, depth, columns] that the filters become.
Shape matrix_shape(const Shape& filters, int64_t groups) {
  const Dim depth = product(filters.slice(1, filters.size()));
  if (form_of(filters, groups) == Form::depthwise) return {1, depth, groups};
  return {groups, depth, filters[0] / groups};
}

Shape filter_shape(const Conv& op, const Inference& in) {
  const Shape filters = op.packed_shape.empty() ? in.shape(1) : to_shape(op.packed_shape);
  check_filters(filters, op.groups);
  check_int16_depth(op.int16_depth, op.groups == 1 ? filters[1] : 0);
  if (!op.packed_shape.empty()) check_packed_filters(in, filters, op.groups);
  return filters;
}

/// The image as plain rows, if every window is one pixel and they are evenly spaced.
std::optional<Layout> pointwise_rows(const Layout& image, const WindowGeometry& window,
                                     int64_t groups) {
  if (product(window.kernel) != 1 || std::ranges::max(window.pads_before + window.pads_after) > 0) {
    return std::nullopt;
  }
  Layout pixels = image;
  for (int axis = 0; axis < window.output.size(); ++axis) {
    pixels = pixels.sliced(2 + axis, 0, window.output[axis], window.strides[axis]);
  }
  return as_pixel_rows(pixels, groups);
}

/// Sets the product's A. Unless that is plain rows, returns one group's image, for its window.
std::optional<Layout> arrange_rows(const Layout& image, const WindowGeometry& window,
                                   int64_t groups, Product& product) {
  if (const std::optional<Layout> rows = pointwise_rows(image, window, groups)) {
    product.a = *rows;
    return std::nullopt;
  }
  const Layout group = image.sliced(1, 0, image.shape[1] / groups);
  product.a = {{groups, 1, 1}, {group.shape[1] * group.strides[1], 0, 0}};
  return group;
}

/// Sets the product's A, and returns the image in the layout that it is read in.
Operand arrange_image(Schedule& schedule, Operand image, const WindowGeometry& window, Form form,
                      int64_t groups, Product& product) {
  if (form != Form::by_line) {
    image = schedule.contiguous_along(image, 1);
    arrange_pixels(image.layout, window, groups, 0, product);
  } else if (const std::optional<Layout> group =
                 arrange_rows(image.layout, window, groups, product)) {
    product.window = WindowRows::by_line(*group, window);
  }
  return image;
}

/// The filters as [groups, depth, columns], if the engine had better pack them a block at a time,
/// in the cache, and their strides allow it. It packs each block again for every few hundred
/// pixels.
std::optional<Operand> unpacked_matrices(const Conv& op, const Call& call, Form form,
                                         const WindowGeometry& window) {
  constexpr int64_t kMostPixels = 1024;
  if (!op.packed_shape.empty() || call.dtype(1) != DType::float32 || form == Form::depthwise ||
      suits_winograd(call[1].shape(), op.groups, window) ||
      call[0].shape()[0] * product(window.output) > kMostPixels) {
    return std::nullopt;
  }
  const Dims shape = numbers_of(matrix_shape(call.shape(1), op.groups));
  const Dims order = form == Form::by_pixel ? channels_last(call.rank(1)) : iota(call.rank(1));
  const std::optional<Layout> columns =
      call[1].layout.permuted(order).reshaped({shape[0], shape[2], shape[1]});
  if (!columns) return std::nullopt;
  return call[1].with(columns->permuted({0, 2, 1}));
}

/// Whether so much of the windows is padding, as with wide dilations, that it is worth leaving out,
/// and whether that keeps the result: zero times an infinite weight is NaN.
bool may_skip_padding(const Conv& op, Call& call, const WindowGeometry& window) {
  bool much = false;
  for (int axis = 0; axis < window.output.size(); ++axis) {
    much |= 2 * (window.pads_before[axis] + window.pads_after[axis]) >= call[0].shape()[2 + axis];
  }
  Schedule& schedule = call.schedule;
  if (!much || op.packed_shape.empty() || call.dtype(1) != DType::float32 ||
      !schedule.can_derive(call[1]))
    return false;
  // Only finite weights become int16.
  return op.int16_depth > 0 ||
         std::isfinite(*schedule.value(schedule.derive(Reduce{}, call[1])).data<float>());
}

/// An operand of the epilogue as [groups, pixels, channels].
Operand as_extra(Schedule& schedule, const Operand& operand, const Dims& shape, int64_t groups) {
  const Operand full = operand.with(operand.layout.broadcast_to(shape));
  if (const std::optional<Layout> rows = as_pixel_rows(full.layout, groups)) {
    return full.with(*rows);
  }
  return as_extra(schedule, schedule.to_order(full, channels_last(shape.size())), shape, groups);
}

}  // namespace

void check_filters(const Shape& filters, int64_t groups) {
  check(filters.size() >= 3, "the weights {} need at least 3 axes", filters);
  if (is_known(filters)) Layout::dense(numbers_of(filters));
  check(groups >= 1 && !differ(filters[0] / groups * groups, filters[0]),
        "{} output channels cannot be split into {} groups", filters[0], groups);
}

void check_packed_filters(const Inference& in, const Shape& filters, int64_t groups) {
  check_panels(in, 1, matrix_shape(filters, groups));
}

bool packs_by_channel(const Shape& filters, int64_t groups) {
  return form_of(filters, groups) != Form::by_pixel;
}

Shape conv_shape(const Inference& in, const Window& window, const Shape& filters, int64_t groups) {
  check(!window.rounds_up, "only a pooling window may overhang its padding");
  const Shape pixels = window.fit(in, filters.slice(2, filters.size())).output;
  const Shape& image = in.shape(0);
  if (differ(image[1], filters[1] * groups)) {
    fail(ErrorKind::value, "the weights expect {} input channels, but {} has {}",
         filters[1] * groups, in.describe(0), image[1]);
  }
  return Shape{image[0], filters[0]} + pixels;
}

Operand filter_panels(const Conv& op, Call& call, bool as_float32) {
  Schedule& schedule = call.schedule;
  if (op.packed_shape.empty()) {
    schedule.note("the weights are not constant, and are packed in every run");
    return schedule.call(PackFilters{op.groups}, {call[1]});
  }
  if (call.dtype(1) == DType::float32 || !as_float32) return call[1];
  return schedule.derive(Elementwise{Expr::input(0, call.dtype(1)).cast(DType::float32)}, call[1]);
}

void arrange_pixels(const Layout& image, const WindowGeometry& window, int64_t groups,
                    float outside, Product& product) {
  if (const std::optional<Layout> group = arrange_rows(image, window, groups, product)) {
    product.window = WindowRows::by_pixel(*group, window, outside);
  }
}

Operand arrange_result(Call& call, const Operand& image, const Operand& panels, int64_t groups,
                       Product& product, std::vector<Operand>& operands) {
  Schedule& schedule = call.schedule;
  const Dims shape = call.result_shape();
  Operand out = call.allocate_strided(channels_last(shape.size()));
  if (!as_pixel_rows(out.layout, groups)) out = call.allocate(channels_last(shape.size()));
  operands = {as_extra(schedule, out, shape, groups), image, panels};
  product.c = operands[0].layout;
  product.b = panels.layout;
  for (const Operand& extra : call.operands.subspan(Op::kInputsBeforeEpilogue)) {
    product.extras.push_back(
        operands.emplace_back(as_extra(schedule, extra, shape, groups)).layout);
  }
  return out;
}

void PackFilters::infer(Inference& in) const {
  check_filters(in.shape(0), groups);
  in.set_shape(panel_shape(matrix_shape(in.shape(0), groups)));
}

Operand PackFilters::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Dims& shape = call[0].shape();
  const Dims matrices = numbers_of(matrix_shape(call.shape(0), groups));
  const Operand by_channel = schedule.reshape(
      call[0], {matrices[0], matrices[2], shape[1], product(shape.slice(2, shape.size()))});
  const bool by_pixel = form_of(call.shape(0), groups) == Form::by_pixel;
  const Layout rows = by_channel.layout.permuted(by_pixel ? Dims{0, 3, 2, 1} : Dims{0, 2, 3, 1});
  return schedule.reshape(copy_into_panels(schedule, by_channel.with(rows), 1),
                          call.result_shape());
}

void Conv::infer(Inference& in) const {
  in.expect_float32();
  check_weight_dtype(in, !packed_shape.empty());
  check_product_expr(epilogue, in, Op::kInputsBeforeEpilogue);
  in.set_broadcast_shape(conv_shape(in, window, filter_shape(*this, in), groups),
                         Op::kInputsBeforeEpilogue);
}

Operand Conv::prepare(Call& call) const {
  const Shape filters = filter_shape(*this, call);
  if (call.result().shape != conv_shape(call, window, filters, groups))
    return prepare_unfused(*this, call);
  Schedule& schedule = call.schedule;
  const Form form = form_of(filters, groups);
  const int64_t batch = form == Form::depthwise ? 1 : groups;
  const WindowGeometry geometry =
      window.geometry(call, numbers_of(filters.slice(2, filters.size())));
  if (const auto out = prepare_narrow(*this, call, numbers_of(filters), geometry)) return *out;

  const std::optional<Operand> matrices = unpacked_matrices(*this, call, form, geometry);
  Product product{.combine = form == Form::depthwise ? Combine::depthwise : Combine::dot,
                  .packed = !matrices,
                  .int16_depth = int16_depth};
  const Operand image = arrange_image(schedule, call[0], geometry, form, batch, product);
  std::vector<Operand> operands;
  const bool winograd = int16_depth == 0 && suits_winograd(numbers_of(filters), groups, geometry);
  // Only the direct dot product reads 16-bit floats.
  const Operand weights =
      matrices ? *matrices : filter_panels(*this, call, form == Form::depthwise || winograd);
  const Operand out = arrange_result(call, image, weights, batch, product, operands);
  if (winograd && launch_winograd(schedule, product, geometry, epilogue, operands, int16_winograd))
    return out;
  if (form == Form::by_pixel && product.window && may_skip_padding(*this, call, geometry)) {
    product.window->skip_padding();
  }
  launch_product(schedule, form == Form::depthwise ? "depthwise_conv" : "conv", std::move(product),
                 epilogue, operands);
  return out;
}

std::optional<Packing> Conv::pack(const Inference& in) const {
  const Tensor& filters = in.fact(1).constant;
  if (!packed_shape.empty() || in.dtype(0) != DType::float32) return {};
  return Packing{PackFilters{groups},
                 Conv{window, groups, filters.shape(), epilogue, int16_depth, int16_winograd}};
}

}  // namespace tilecast

// Matrix products and convolutions of bytes, which the matrix engine reads as words of four.
#include "ops/byte_products.h"

#include <algorithm>
#include <bit>

#include "kernels/matrix_engine.h"
#include "layout/axes.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

constexpr int64_t kWordBytes = 4;
constexpr std::string_view kCause = "bytes are multiplied in words of four";

Dim words_for(Dim bytes) { return (bytes + (kWordBytes - 1)) / kWordBytes; }

/// `bytes` as words along `axis`, if they lie so.
std::optional<Operand> as_words(const Operand& bytes, int axis) {
  Layout words = bytes.layout;
  if (words.shape[axis] % kWordBytes != 0 || words.strides[axis] != 1 ||
      words.offset % kWordBytes != 0) {
    return std::nullopt;
  }
  words.shape[axis] /= kWordBytes;
  words.offset /= kWordBytes;
  for (int other = 0; other < words.rank(); ++other) {
    if (other == axis) continue;
    if (words.shape[other] > 1 && words.strides[other] % kWordBytes != 0) return std::nullopt;
    words.strides[other] /= kWordBytes;
  }
  return Operand{DType::int32, words, bytes.buffer};
}

/// A copy of `bytes` as dense words along their last axis. It has `shape`, in bytes, and holds them
/// from `corner` on, with `filler` around them.
Operand copy_to_words(Schedule& schedule, const Operand& bytes, Dims shape, const Dims& corner = {},
                      std::uint8_t filler = 0) {
  shape.back() = round_up(shape.back(), kWordBytes);
  const Operand copy = schedule.temporary(bytes.dtype, Layout::dense(shape));
  if (shape != bytes.shape()) {
    schedule.copy(copy, schedule.constant(scalar_tensor(filler, bytes.dtype)), kCause);
  }
  Layout part = copy.layout;
  for (int axis = 0; axis < part.rank(); ++axis) {
    part = part.sliced(axis, corner.empty() ? 0 : corner[axis], bytes.shape()[axis]);
  }
  schedule.copy(copy.with(part), bytes, kCause);
  shape.back() /= kWordBytes;
  return {DType::int32, Layout::dense(shape), copy.buffer};
}

/// [batch..., columns, rows..., bytes] as [batch..., panels, rows..., words, 16].
Operand pack_columns(Schedule& schedule, const Operand& columns, int batch_axes) {
  const Operand words = copy_to_words(schedule, columns, columns.shape());
  return copy_into_panels(
      schedule, words.with(words.layout.permuted(order_with_last(words.rank(), batch_axes))),
      batch_axes);
}

/// The matrices of words that matrices of bytes become.
Shape word_matrices(Shape matrices) {
  matrices[matrices.size() - 2] = words_for(matrices[matrices.size() - 2]);
  return matrices;
}

/// The same for filters: rows by tap and then by channel, or one word for each depthwise weight.
Shape word_matrices(const Shape& filters, int64_t groups) {
  const Dim taps = product(filters.slice(2, filters.size()));
  if (is_depthwise(filters, groups)) return {1, taps, groups};
  return {groups, taps * words_for(filters[1]), filters[0] / groups};
}

void expect_dtype(const Inference& in, int input, DType dtype) {
  check(in.dtype(input) == dtype, "input {} must be {}, but is {}", input + 1, dtype,
        in.dtype(input));
}

void check_operands(Inference& in, const Expr& epilogue, bool packed) {
  in.set_dtype(epilogue.dtype());
  expect_dtype(in, 0, DType::uint8);
  if (packed) expect_dtype(in, 1, DType::int32);
  check_product_expr(epilogue, in, Op::kInputsBeforeEpilogue, DType::int32);
}

Shape shape_of_b(const ByteMatMul& op, const Inference& in) {
  return op.packed_shape.empty() ? in.shape(1) : to_shape(op.packed_shape);
}

Shape filter_shape(const ByteConv& op, const Inference& in) {
  const Shape filters = op.packed_shape.empty() ? in.shape(1) : to_shape(op.packed_shape);
  check_filters(filters, op.groups);
  return filters;
}

/// `image` as words along its channels, with each group's starting a word.
Operand image_words(Schedule& schedule, const Operand& image, int64_t groups) {
  const int64_t channels = image.shape()[1] / groups;
  const std::optional<Operand> in_place = as_words(image, 1);
  if (in_place && channels % kWordBytes == 0) return *in_place;
  const int last = image.rank() - 1;
  const Layout pixels = image.layout.permuted(channels_last(image.rank()));
  const Layout grouped =
      pixels.sliced(last, 0, channels).with_axis(last, groups, channels * pixels.strides[last]);
  const Operand words = copy_to_words(schedule, image.with(grouped), grouped.shape);
  Dims shape = image.shape();
  shape[1] = groups * words.shape().back();
  return words.with(Layout::dense(shape, channels_last(shape.size())));
}

/// For a picture, whose pixels are one word each. It has to be copied anyway, so it gets its
/// padding too, and each line of a window is then a run of words.
Operand arrange_picture(Schedule& schedule, const Operand& image, WindowGeometry window,
                        std::uint8_t outside, Product& product) {
  const int rank = image.rank();
  const Operand pixels = image.with(image.layout.permuted(channels_last(rank)));
  Dims shape = pixels.shape();
  for (int axis = 0; axis < rank - 2; ++axis) {
    shape[1 + axis] += window.pads_before[axis] + window.pads_after[axis];
  }
  const Operand words =
      copy_to_words(schedule, pixels, shape, Dims{0} + window.pads_before + Dims{0}, outside);
  const Layout padded = words.layout.selected(rank - 1, 0).with_axis(1);
  window.pads_before = window.pads_after = Dims::filled(rank - 2, 0);
  product.a = Layout{}.broadcast_to({1, 1, 1});
  product.window = WindowRows::by_line(padded, window);
  return words;
}

}  // namespace

void PackBytes::infer(Inference& in) {
  in.set_dtype(DType::int32);
  expect_dtype(in, 0, DType::int8);
  check(in.rank(0) >= 2, "only matrices can be packed");
  in.set_shape(panel_shape(word_matrices(in.shape(0))));
}

Operand PackBytes::prepare(Call& call) {
  const int rank = call.rank(0);
  const Layout columns = call[0].layout.permuted(order_with_last(rank, rank - 2));
  return pack_columns(call.schedule, call[0].with(columns), rank - 2);
}

void ByteMatMul::infer(Inference& in) const {
  check_operands(in, epilogue, !packed_shape.empty());
  const Shape b = shape_of_b(*this, in);
  check(in.rank(0) >= 2 && b.size() >= 2, "both operands need two axes at least");
  if (!packed_shape.empty()) check_panels(in, 1, word_matrices(b));
  in.set_broadcast_shape(matmul_shape(in, b), Op::kInputsBeforeEpilogue);
}

Operand ByteMatMul::prepare(Call& call) const {
  if (call.result().shape != matmul_shape(call, shape_of_b(*this, call))) {
    return prepare_unfused(*this, call);
  }
  Schedule& schedule = call.schedule;
  std::optional<Operand> a = as_words(call[0], call.rank(0) - 1);
  if (!a) a = copy_to_words(schedule, call[0], call[0].shape());
  const Operand b = packed_shape.empty() ? schedule.call(PackBytes{}, {call[1]}) : call[1];
  return launch_matmul(call, *a, b, {.bytes = true}, epilogue);
}

std::optional<Packing> ByteMatMul::pack(const Inference& in) const {
  const Tensor& b = in.fact(1).constant;
  if (!packed_shape.empty() || b.dim() != 2 || b.numel() == 0) return {};
  return Packing{PackBytes{}, ByteMatMul{epilogue, b.shape()}};
}

void PackByteFilters::infer(Inference& in) const {
  in.set_dtype(DType::int32);
  check_filters(in.shape(0), groups);
  if (in.dtype(0) != DType::int16 || !is_depthwise(in.shape(0), groups)) {
    expect_dtype(in, 0, DType::int8);
  }
  in.set_shape(panel_shape(word_matrices(in.shape(0), groups)));
}

Operand PackByteFilters::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  if (is_depthwise(call.shape(0), groups)) {
    return schedule.call(PackFilters{groups}, {schedule.cast(call[0], DType::int32)});
  }
  const Dims& shape = call[0].shape();
  const Operand by_channel = schedule.reshape(
      call[0], {groups, shape[0] / groups, shape[1], product(shape.slice(2, shape.size()))});
  const Operand by_tap = by_channel.with(by_channel.layout.permuted({0, 1, 3, 2}));
  return schedule.reshape(pack_columns(schedule, by_tap, 1), call.result_shape());
}

void ByteConv::infer(Inference& in) const {
  check_operands(in, epilogue, !packed_shape.empty());
  const Shape filters = filter_shape(*this, in);
  if (!packed_shape.empty()) check_panels(in, 1, word_matrices(filters, groups));
  in.set_broadcast_shape(conv_shape(in, window, filters, groups), Op::kInputsBeforeEpilogue);
}

Operand ByteConv::prepare(Call& call) const {
  const Shape filters = filter_shape(*this, call);
  if (call.result().shape != conv_shape(call, window, filters, groups)) {
    return prepare_unfused(*this, call);
  }
  Schedule& schedule = call.schedule;
  const bool depthwise = is_depthwise(filters, groups);
  const int64_t batch = depthwise ? 1 : groups;
  const WindowGeometry geometry =
      window.geometry(call, numbers_of(filters.slice(2, filters.size())));

  Product product{.combine = depthwise ? Combine::depthwise : Combine::dot, .bytes = true};
  Operand image;
  if (groups == 1 && words_for(filters[1]) == 1) {
    image = arrange_picture(schedule, call[0], geometry, outside, product);
  } else {
    image = image_words(schedule, call[0], batch);
    const auto word = std::bit_cast<float>(outside * 0x01010101U);
    arrange_pixels(image.layout, geometry, batch, word, product);
  }
  const Operand panels =
      packed_shape.empty() ? schedule.call(PackByteFilters{groups}, {call[1]}) : call[1];
  std::vector<Operand> operands;
  const Operand out = arrange_result(call, image, panels, batch, product, operands);
  launch_product(schedule, depthwise ? "depthwise_conv" : "conv", std::move(product), epilogue,
                 operands);
  return out;
}

std::optional<Packing> ByteConv::pack(const Inference& in) const {
  if (!packed_shape.empty()) return {};
  ByteConv consumer = *this;
  consumer.packed_shape = in.fact(1).constant.shape();
  return Packing{PackByteFilters{groups}, consumer};
}

std::optional<Operand> pool_bytes(Call& call, const WindowGeometry& window) {
  const std::optional<Operand> image = as_words(call[0], 1);
  if (!image) return std::nullopt;
  const Operand out = call.allocate(channels_last(call.rank(0)));
  const int64_t words = image->shape()[1];
  const Layout one = Layout{}.broadcast_to({1, 1, 1});
  const Layout rows = Layout::dense({1, out.layout.numel() / kWordBytes / words, words});
  launch_product(call.schedule, "pool",
                 {.combine = Combine::maximum,
                  .c = rows,
                  .a = one,
                  .b = one,
                  .bytes = true,
                  .window = WindowRows::by_pixel(image->layout, window, 0)},
                 no_epilogue(), std::array{out, *image, *image});
  return out;
}

}  // namespace tilecast

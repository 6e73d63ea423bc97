// Products of quantised values, composed from the operators that the matrix engine runs.
//
// With zero points za and zw, the sum of (a - za) * (w - zw) is the bytes' own product, less za
// times the sum of (w - zw), less zw times the sum of a. Both terms join the epilogue.
#include "graph/quantized.h"

#include <algorithm>
#include <numeric>

#include "expr/formulas.h"
#include "ops/assemble.h"
#include "ops/byte_products.h"
#include "ops/coded_matmul.h"
#include "ops/conv.h"
#include "ops/indexing.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

using Args = std::span<const Expr>;

Bytes as_dtype(Builder& b, Bytes x, DType dtype) {
  check(is_byte(x.values->dtype()), "the operands must be int8 or uint8, but one is {}",
        x.values->dtype());
  check(x.zero->dtype() == x.values->dtype(), "an operand is {}, but its zero point is {}",
        x.values->dtype(), x.zero->dtype());
  return x.values->dtype() == dtype ? x : Bytes{flip_sign(b, x.values), flip_sign(b, x.zero)};
}

bool is_zero(const Node* x) {
  return x->is_constant() &&
         std::ranges::all_of(to_integers(x->fact.constant), [](int64_t v) { return v == 0; });
}

Node* sum_of(Builder& b, Node* x, std::vector<Dim> axes) {
  const Reduce sum{.keeps_axes = true};
  Node* list = b.list(std::move(axes));
  // A constant is summed as it lies, with no copy of four times its size.
  return x->is_constant() ? b.add(ReduceAs{sum, DType::int32}, {x, list})
                          : b.add(sum, {b.cast(x, DType::int32), list});
}

Node* ones(Builder& b, std::vector<Node*> sizes) {
  return b.add(Expand{}, {b.scalar(1, DType::int8), b.add(Concat{0}, std::move(sizes))});
}

/// A product of bytes with its corrections for zero points.
class Corrected {
 public:
  Corrected(Builder& b, Op product, Bytes a, Bytes weights)
      : b_(b), product_(std::move(product)), a_(a), w_(weights), inputs_{a.values, w_.values} {}

  /// `sums` are those of the weights, over `depth` of them each.
  void for_zero_of_a(Node* sums, Node* depth) {
    epilogue_ = epilogue_ + extra(b_.map({a_.zero, sums_less_zero(sums, depth)}, [](Args x) {
                  return Expr::apply(Fn::neg, {x[0].cast(DType::int32)}) * x[1];
                }));
  }

  /// The product with `ones` gives the sums of A.
  void for_zero_of_weights(Node* ones) {
    const Expr sums = extra(b_.add(product_, {a_.values, ones}));
    epilogue_ = epilogue_ + sums * extra(b_.apply(Fn::neg, {b_.cast(w_.zero, DType::int32)}));
  }

  Node* finish() { return b_.add(product_.with_epilogue(epilogue_), inputs_); }

 private:
  Node* sums_less_zero(Node* sums, Node* depth) {
    return b_.map({sums, depth, w_.zero},
                  [](Args x) { return x[0] - x[1].cast(DType::int32) * x[2].cast(DType::int32); });
  }

  Expr extra(Node* node) {
    inputs_.push_back(node);
    return Expr::input(count(inputs_) - Op::kInputsBeforeEpilogue, DType::int32);
  }

  Builder& b_;
  Op product_;
  Bytes a_, w_;
  std::vector<Node*> inputs_;
  Expr epilogue_ = Expr::input(0, DType::int32);
};

/// Moves the window's padding into the image, for a zero point that is not known beforehand.
Node* take_padding(Builder& b, Window& window, Bytes image, const Shape& kernel) {
  const std::vector<const Fact*> facts{&image.values->fact};
  const Window::Fit fit = window.fit(Inference(facts, nullptr), kernel);
  std::vector<Dim> pads;
  for (const Shape& side : {Shape{0, 0} + fit.before, Shape{0, 0} + fit.after}) {
    pads.append_range(side);
  }
  check_supported(
      std::ranges::all_of(pads, &Dim::evaluable),
      "auto_pad is not supported where both the zero point and the size come from data");
  window.pads = {};
  window.padding = Window::Padding::given;
  if (std::ranges::count(pads, Dim(0)) == count(pads)) return image.values;
  return b.add(Pad{}, {image.values, b.list(pads), image.zero});
}

int64_t engine_block(const Codes& codes) {
  if (codes.block < codes.depth) return std::gcd(codes.block, WeightFormat::kLargestBlock);
  const int64_t parts = ceil_div(codes.depth, WeightFormat::kLargestBlock);
  return round_up(ceil_div(codes.depth, parts), WeightFormat::kBlockUnit);
}

}  // namespace

Expr flip_sign(const Expr& byte) {
  const bool is_signed = byte.dtype() == DType::int8;
  return (byte.cast(DType::int32) + (is_signed ? 128 : -128))
      .cast(is_signed ? DType::uint8 : DType::int8);
}

Node* flip_sign(Builder& b, Node* bytes) {
  return b.map({bytes}, [](Args x) { return flip_sign(x[0]); });
}

Node* integer_matmul(Builder& b, Bytes left, Bytes right) {
  if (const bool row = left.values->rank() == 1; row || right.values->rank() == 1) {
    Node* axis = b.list({row ? -2 : -1});
    Node*& vector = row ? left.values : right.values;
    vector = b.add(Unsqueeze{}, {vector, axis});
    const bool both = row && right.values->rank() == 1;
    return b.add(Squeeze{}, {integer_matmul(b, left, right), both ? b.list({-1}) : axis});
  }
  left = as_dtype(b, left, DType::uint8);
  right = as_dtype(b, right, DType::int8);
  Corrected product(b, ByteMatMul{}, left, right);
  if (!is_zero(left.zero)) {
    product.for_zero_of_a(sum_of(b, right.values, {-2}), b.size(right.values, -2));
  }
  if (!is_zero(right.zero)) {
    product.for_zero_of_weights(ones(b, {b.add(ShapeOf{-2, -1}, {right.values}), b.list({1})}));
  }
  return product.finish();
}

Node* integer_conv(Builder& b, Window window, int64_t groups, Bytes image, Bytes filters) {
  image = as_dtype(b, image, DType::uint8);
  filters = as_dtype(b, filters, DType::int8);
  const Shape shape = filters.values->shape();
  check_filters(shape, groups);
  const Shape by_channel = Shape{-1} + Shape::filled(shape.size() - 2, 1);
  if (is_depthwise(shape, groups)) {
    filters.values =
        b.map({filters.values, b.reshape(filters.zero, by_channel + Shape{1})},
              [](Args x) { return x[0].cast(DType::int16) - x[1].cast(DType::int16); });
    filters.zero = b.scalar(0, DType::int8);
  }
  filters.zero = b.reshape(filters.zero, by_channel);

  std::uint8_t outside = 0;
  if (image.zero->is_constant()) {
    outside = static_cast<std::uint8_t>(to_integers(image.zero->fact.constant)[0]);
  } else {
    image.values = take_padding(b, window, image, shape.slice(2, shape.size()));
  }
  Corrected product(b, ByteConv{window, groups, outside}, image, filters);
  if (!is_zero(image.zero)) {
    std::vector<Dim> axes;
    for (int axis = 1; axis < shape.size(); ++axis) axes.emplace_back(axis);
    product.for_zero_of_a(b.reshape(sum_of(b, filters.values, axes), by_channel),
                          b.add(ShapeOf{1, kMaxRank, true}, {filters.values}));
  }
  if (!is_zero(filters.zero)) {
    // One sum serves all channels, unless they read different groups.
    Node* outputs = groups == 1 ? b.list({1}) : b.add(ShapeOf{0, 1}, {filters.values});
    product.for_zero_of_weights(ones(b, {outputs, b.add(ShapeOf{1}, {filters.values})}));
  }
  return product.finish();
}

bool Codes::suit_engine() const {
  return depth > 0 && engine_block(*this) % WeightFormat::kBlockUnit == 0;
}

Node* coded_matmul(Builder& b, Node* a, const Codes& codes) {
  const int64_t block = engine_block(codes);
  const int64_t columns = codes.scales->shape()[0].value();
  const CodedMatMul op{{codes.kind, block, codes.zero_points != nullptr}, codes.depth, columns};
  std::vector<int64_t> sources;
  for (int64_t k = 0; k < codes.depth; k += block) sources.push_back(k / codes.block);
  const auto by_block = [&](Node* x) {
    if (x == nullptr) return Tensor();
    if (block != codes.block) x = b.add(Gather{1}, {x, b.constant(integer_list(sources))});
    return x->fact.constant;
  };
  const Tensor panels =
      op.pack_codes(b.reshape(codes.bytes, {columns, -1})->fact.constant,
                    by_block(b.cast(codes.scales, DType::float32)), by_block(codes.zero_points));
  return b.add(op, {a, b.constant(panels)});
}

}  // namespace tilecast

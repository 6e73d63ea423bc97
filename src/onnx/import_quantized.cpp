// Importers of quantised operators. Most are their float operator between DequantizeLinear and
// QuantizeLinear, which the rewrites then treat like any model in that form.
#include "onnx/import_quantized.h"

#include <algorithm>

#include "expr/formulas.h"
#include "expr/quantization.h"
#include "graph/quantized.h"
#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/conv.h"
#include "ops/indexing.h"
#include "ops/linear_quantization.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/views.h"

namespace tilecast::onnx {
namespace {

using Args = std::span<const Expr>;
using Import = std::function<Node*(NodeImporter&)>;

/// Stands for the axis of an operand that has one scale.
constexpr int64_t kNoAxis = kMaxRank;

/// A scale or a zero point, which broadcasts against `x` afterwards. A list runs along `axis`.
Node* along(Builder& b, Node* parameter, const Node* x, int64_t axis) {
  if (parameter->rank() == 0) return parameter;
  if (axis == kNoAxis || product(parameter->shape()) == 1) return b.reshape(parameter, {});
  if (parameter->rank() > 1) return parameter;
  const int at = normalize_axis(axis, x->shape().size());
  check(!differ(parameter->shape()[0], x->shape()[at]),
        "there are {} scales or zero points, but axis {} has size {}", parameter->shape()[0], at,
        x->shape()[at]);
  return b.reshape(parameter, Shape{-1} + Shape::filled(x->rank() - 1 - at, 1));
}

Node* or_zero(Builder& b, Node* zero, DType dtype) {
  return zero != nullptr ? zero : b.scalar(0, dtype);
}

/// One value for each block along `axis` of `x`, as one for each element.
Node* repeated(Builder& b, Node* parameter, Node* x, int64_t axis, int64_t block) {
  if (parameter->rank() == 0) return parameter;
  Shape blocks = x->shape();
  const int at = normalize_axis(axis, blocks.size());
  blocks[at] = (blocks[at] + (block - 1)) / block;
  check(may_be_equal(parameter->shape(), blocks),
        "blocks of {} need scales and zero points of shape {}, not {}", block, blocks,
        parameter->shape());
  Node* indices = b.apply(Fn::div, {b.positions(x, at), b.scalar(block, DType::int64)});
  return b.add(Gather{at}, {parameter, indices});
}

Node* dequantize(Builder& b, Node* x, Node* scale, Node* zero) {
  if (is_byte(x->dtype())) return b.add(DequantizeLinear{}, {x, scale, zero});
  // No kernel multiplies wider integers, so a bias of them may be folded at once.
  return b.map({x, scale, zero}, [](Args in) { return dequantize_linear(in[0], in[1], in[2]); });
}

/// Where an operand, its scale and its zero point stand among a node's inputs.
struct Places {
  int values, scale, zero;
  Places(int first) : Places(first, first + 1, first + 2) {}
  Places(int values, int scale, int zero) : values(values), scale(scale), zero(zero) {}
};

/// The operand as float32.
Node* real_input(NodeImporter& n, Places at, int64_t axis = kNoAxis) {
  Node* x = n.input(at.values);
  return dequantize(n, x, along(n, n.cast(n.input(at.scale), DType::float32), x, axis),
                    along(n, or_zero(n, n.optional_input(at.zero), x->dtype()), x, axis));
}

/// What a result is quantised to. It must be read before the node's inputs are replaced.
class Target {
 public:
  /// The zero point follows the scale. Without one, the result has the dtype of input `like`.
  Target(NodeImporter& n, int scale, int like = 0)
      : n_(n),
        scale_(n.reshape(n.cast(n.input(scale), DType::float32), {})),
        zero_(n.reshape(or_zero(n, n.optional_input(scale + 1), n.input(like)->dtype()), {})) {}

  Node* operator()(Node* y) const { return n_.add(QuantizeLinear{}, {y, scale_, zero_}); }

 private:
  NodeImporter& n_;
  Node* scale_;
  Node* zero_;
};

Node* import_on(NodeImporter& n, const Import& import, const std::vector<Node*>& inputs) {
  n.replace_inputs(inputs);
  return import(n);
}

int64_t block_size(NodeImporter& n) {
  const int64_t block = n.integer("block_size", 0);
  check(block >= 0, "block_size is {}, but may not be negative", block);
  return block;
}

Node* quantize_linear_node(NodeImporter& n) {
  n.ignore("saturate");  // It concerns 8-bit floats alone.
  const int64_t given = n.integer("output_dtype", 0);
  Node* zero = or_zero(n, n.optional_input(2), given != 0 ? dtype_of(given) : DType::uint8);
  check(given == 0 || zero->dtype() == dtype_of(given),
        "output_dtype is {}, but the zero point is {}", type_name(given), zero->dtype());
  const int64_t precision = n.integer("precision", 0);
  DType dtype = precision != 0 ? dtype_of(precision) : n.input(1)->dtype();
  if (!is_floating(dtype)) dtype = DType::float64;
  Node* x = n.cast(n.input(0), dtype);
  const int64_t axis = n.integer("axis", 1);
  const int64_t block = block_size(n);
  const auto spread = [&](Node* parameter) {
    return block > 0 ? repeated(n, parameter, x, axis, block) : along(n, parameter, x, axis);
  };
  return n.add(QuantizeLinear{}, {x, spread(n.cast(n.input(1), dtype)), spread(zero)});
}

Node* dequantize_linear_node(NodeImporter& n) {
  const int64_t given = n.integer("output_dtype", 0);
  Node* x = n.input(0);
  Node* scale = given != 0 ? n.cast(n.input(1), dtype_of(given)) : n.input(1);
  Node* zero = or_zero(n, n.optional_input(2), x->dtype());
  const int64_t axis = n.integer("axis", 1);
  if (const int64_t block = block_size(n)) return dequantize_blocks(n, x, scale, zero, axis, block);
  return dequantize(n, x, along(n, scale, x, axis), along(n, zero, x, axis));
}

/// The bytes, their scale and their zero point.
std::array<Node*, 3> quantize_dynamically(Builder& b, Node* x) {
  Node* range = b.add(ByteRange{}, {x});
  Node* scale = b.reshape(b.slice(range, 0, 0, 1), {});
  Node* zero = b.cast(b.reshape(b.slice(range, 0, 1, 2), {}), DType::uint8);
  return {b.add(QuantizeLinear{}, {x, scale, zero}), scale, zero};
}

Node* dynamic_quantize_linear(NodeImporter& n) {
  const auto [bytes, scale, zero] = quantize_dynamically(n, n.input(0));
  n.set_output(1, scale);
  n.set_output(2, zero);
  return bytes;
}

Bytes byte_input(NodeImporter& n, int index, int64_t axis) {
  Node* x = n.input(index);
  return {x, along(n, or_zero(n, n.optional_input(index + 2), x->dtype()), x, axis)};
}

Node* matmul_integer(NodeImporter& n) {
  const Bytes a = byte_input(n, 0, -2);
  const Bytes b = byte_input(n, 1, -1);
  const auto size = [](const Node* zero, int from_end) {
    return zero->rank() < from_end ? 1 : zero->shape()[zero->rank() - from_end];
  };
  check(!differ(size(a.zero, 1), 1) && !differ(size(b.zero, 2), 1),
        "a zero point may differ between rows of A or columns of B, but not within them");
  return integer_matmul(n, a, b);
}

Node* conv_integer(NodeImporter& n, const Import& conv) {
  const Bytes image = byte_input(n, 0, kNoAxis);
  const Bytes filters = byte_input(n, 1, 0);
  const auto real = [&](const Bytes& x) {
    return n.add(DequantizeLinear{}, {x.values, n.scalar(1, DType::float32), x.zero});
  };
  // The float convolution reads and checks the attributes, and is then left unused.
  const Conv& op = *import_on(n, conv, {real(image), real(filters)})->op.as<Conv>();
  return integer_conv(n, op.window, op.groups, image, filters);
}

Node* plus_bias(NodeImporter& n, Node* y, int index) {
  Node* bias = n.optional_input(index);
  return bias != nullptr ? n.apply(Fn::add, {y, n.cast(bias, y->dtype())}) : y;
}

Node* qlinear_matmul(NodeImporter& n) {
  return Target(n, 6)(n.add(MatMul{}, {real_input(n, 0, -2), real_input(n, 3, -1)}));
}

Node* matmul_integer_to_float(NodeImporter& n) {
  Node* y = n.add(MatMul{}, {real_input(n, {0, 2, 4}, -2), real_input(n, {1, 3, 5}, -1)});
  return n.cast(plus_bias(n, y, 6), n.input(2)->dtype());
}

Node* dynamic_quantize_matmul(NodeImporter& n) {
  const auto [bytes, scale, zero] = quantize_dynamically(n, n.input(0));
  return plus_bias(n, n.add(MatMul{}, {dequantize(n, bytes, scale, zero), real_input(n, 1, -1)}),
                   4);
}

/// An int32 bias, which counts in steps of the product of the operands' scales. Null if left out.
Node* real_bias(NodeImporter& n, int index) {
  Node* bias = n.optional_input(index);
  if (bias == nullptr) return nullptr;
  return n.map({bias, n.reshape(n.input(1), {}), n.reshape(n.input(4), {-1})}, [](Args x) {
    return x[0].cast(DType::float32) * (x[1] * x[2]).cast(DType::float32);
  });
}

Node* qgemm(NodeImporter& n) {
  const auto matrix = [&](int first, std::string_view flag) {
    const bool transposed = n.flag(flag);
    Node* x = real_input(n, first, first == 0 ? kNoAxis : transposed ? 0 : 1);
    check(x->shape().size() == 2, "input {} must have 2 axes, but has {}", first + 1, x->rank());
    return transposed ? n.transpose(x, {1, 0}) : x;
  };
  Node* y = n.add(MatMul{}, {matrix(0, "transA"), matrix(3, "transB")});
  if (Node* bias = real_bias(n, 6)) y = n.apply(Fn::add, {y, bias});
  const double alpha = n.real("alpha", 1);
  if (alpha != 1) y = n.apply(Fn::mul, {y, n.scalar(alpha, DType::float32)});
  return n.optional_input(7) != nullptr ? Target(n, 7)(y) : y;
}

/// An operator on the image in input 0, which an attribute may say is channels-last.
Node* on_image(NodeImporter& n, const Import& import, int scale, std::vector<Node*> others = {}) {
  const Target target(n, scale);
  Node* x = real_input(n, 0);
  const bool moves = n.flag("channels_last");
  const Dims order = moves ? channels_last(x->shape().size()) : Dims{};
  others.insert(others.begin(), moves ? n.transpose(x, inverse(order)) : x);
  Node* y = target(import_on(n, import, others));
  return moves ? n.transpose(y, order) : y;
}

Node* qlinear_conv(NodeImporter& n, const Import& conv) {
  return on_image(n, conv, 6, {real_input(n, 3, 0), real_bias(n, 8)});
}

Node* qlinear_binary(NodeImporter& n, Fn fn) {
  return Target(n, 6)(n.apply(fn, {real_input(n, 0), real_input(n, 3)}));
}

Node* qlinear_where(NodeImporter& n) {
  return Target(n, 7, 1)(n.apply(Fn::select, {n.input(0), real_input(n, 1), real_input(n, 4)}));
}

Node* qlinear_concat(NodeImporter& n) {
  std::vector<Node*> pieces{real_input(n, 2)};
  for (int i = 5; n.optional_input(i) != nullptr; i += 3) pieces.push_back(real_input(n, i));
  return Target(n, 0, 2)(n.add(Concat{n.integer("axis")}, pieces));
}

Node* qlinear_softmax(NodeImporter& n) {
  Node* x = real_input(n, 0);
  const int64_t axis = n.integer("axis", -1);
  if (n.integer("opset") >= 13) return Target(n, 3)(n.add(Softmax{axis}, {x}));
  // Before opset 13 the axes from `axis` on count as one.
  return n.reshape_like(Target(n, 3)(n.add(Softmax{1}, {n.add(Flatten{.axis = axis}, {x})})), x);
}

Node* qattention(NodeImporter& n, const Import& attention) {
  return import_on(n, attention,
                   {real_input(n, {0, 3, 6}), real_input(n, {1, 4, 7}, -1), n.input(2),
                    n.optional_input(5), n.optional_input(8)});
}

Node* qembed_norm(NodeImporter& n, const Import& embed_norm) {
  std::vector<Node*> inputs{n.input(0), n.optional_input(1)};
  for (int i = 0; i < 5; ++i) {
    const bool given = n.optional_input(2 + i) != nullptr;
    inputs.push_back(given ? real_input(n, {2 + i, 8 + i, 13 + i}) : nullptr);
  }
  inputs.push_back(n.optional_input(7));
  return import_on(n, embed_norm, inputs);
}

/// Its weights are transposed, and have a scale for each direction or for each column of one.
Node* dynamic_quantize_lstm(NodeImporter& n, const Import& lstm) {
  std::vector<Node*> inputs(8);
  for (int i = 0; i < count(inputs); ++i) inputs[i] = n.optional_input(i);
  for (const int i : {1, 2}) {
    const Term weights = n.term(i).transpose({0, 2, 1});
    const auto spread = [&](int index) { return n.term(index).reshape({weights.size(0), -1, 1}); };
    inputs[i] = n.map({weights, spread(6 + 2 * i), spread(7 + 2 * i)},
                      [](Args x) { return dequantize_linear(x[0], x[1], x[2]); });
  }
  return import_on(n, lstm, inputs);
}

}  // namespace

Node* dequantize_blocks(Builder& b, Node* x, Node* scale, Node* zero, int64_t axis, int64_t block) {
  zero = or_zero(b, zero, x->dtype());
  const int at = normalize_axis(axis, x->shape().size());
  Shape blocks = x->shape();
  blocks[at] = blocks[at] / block;
  if (!is_known(blocks) || blocks.contains(0) || blocks[at] * block != x->shape()[at] ||
      scale->shape() != blocks || (zero->rank() != 0 && zero->shape() != blocks)) {
    return dequantize(b, x, repeated(b, scale, x, at, block), repeated(b, zero, x, at, block));
  }
  // Whole blocks get an axis of their own, so that no scale is repeated in memory.
  const auto split = [&](Node* whole, Dim size) {
    Shape shape = blocks;
    shape.insert(at + 1, size);
    return whole->rank() == 0 ? whole : b.reshape(whole, shape);
  };
  return b.reshape(dequantize(b, split(x, block), split(scale, 1), split(zero, 1)), x->shape());
}

void add_quantized_importers(ImporterTable& table) {
  using N = NodeImporter;
  const auto by = [&](Node* (*import)(N&, const Import&), std::string_view type) -> Importer {
    return {[import, plain = table.at(type).import](N& n) { return import(n, plain); }};
  };
  const auto unary = [&](std::string_view type) {
    return by([](N& n, const Import& plain) { return on_image(n, plain, 3); }, type);
  };
  const Importer quantizing{quantize_linear_node, 1, "to integers of 8 or 16 bits"};
  const Importer dequantizing{dequantize_linear_node, 1,
                              "integers of 2 or 4 bits must be initializers", true};
  Importer lstm = by(dynamic_quantize_lstm, "LSTM");
  lstm.limits = "only the weights are quantised, not the activations";
  table.insert({
      {"com.microsoft.DynamicQuantizeLSTM", lstm},
      {"ConvInteger", by(conv_integer, "Conv")},
      {"DequantizeLinear", dequantizing},
      {"DynamicQuantizeLinear", {dynamic_quantize_linear}},
      {"MatMulInteger", {matmul_integer}},
      {"QLinearConv", by(qlinear_conv, "Conv")},
      {"QLinearMatMul", {qlinear_matmul}},
      {"QuantizeLinear", quantizing},
      {"com.microsoft.DequantizeLinear", dequantizing},
      {"com.microsoft.DynamicQuantizeMatMul", {dynamic_quantize_matmul}},
      {"com.microsoft.MatMulIntegerToFloat", {matmul_integer_to_float}},
      {"com.microsoft.QAttention", by(qattention, "com.microsoft.Attention")},
      {"com.microsoft.QEmbedLayerNormalization",
       by(qembed_norm, "com.microsoft.EmbedLayerNormalization")},
      {"com.microsoft.QGemm", {qgemm}},
      {"com.microsoft.QLinearAdd", {[](N& n) { return qlinear_binary(n, Fn::add); }}},
      {"com.microsoft.QLinearAveragePool", unary("AveragePool")},
      {"com.microsoft.QLinearConcat", {qlinear_concat}},
      {"com.microsoft.QLinearConv", by(qlinear_conv, "Conv")},
      {"com.microsoft.QLinearGlobalAveragePool", unary("GlobalAveragePool")},
      {"com.microsoft.QLinearLeakyRelu", unary("LeakyRelu")},
      {"com.microsoft.QLinearMul", {[](N& n) { return qlinear_binary(n, Fn::mul); }}},
      {"com.microsoft.QLinearReduceMean", unary("ReduceMean")},
      {"com.microsoft.QLinearSigmoid", unary("Sigmoid")},
      {"com.microsoft.QLinearSoftmax", {qlinear_softmax}},
      {"com.microsoft.QLinearWhere", {qlinear_where}},
      {"com.microsoft.QuantizeLinear", quantizing},
  });
  add_coded_weight_importers(table);
}

}  // namespace tilecast::onnx

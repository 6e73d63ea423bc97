// Importers of products, convolution, normalisation and softmax.
#include <cmath>

#include "expr/formulas.h"
#include "layout/axes.h"
#include "onnx/windows.h"
#include "ops/conv_transpose.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "ops/wide_conv.h"

namespace tilecast::onnx {
namespace {

constexpr double kEpsilon = 1e-5F;

/// A list of one value for each channel, in a shape that broadcasts against an image of `rank`.
Node* per_channel(NodeImporter& n, Node* values, int rank) {
  return n.reshape(values, Shape{-1} + Shape::filled(rank - 2, 1));
}

/// The same for an image whose rank may be unknown.
Term per_channel_of(const Term& image, const Term& values) {
  const Term spatial_axes = image.shape(2).numel();
  return values.reshape({-1, spatial_axes.like(1).expand({spatial_axes})});
}

Node* gemm(NodeImporter& n) {
  n.ignore("broadcast");  // Before opset 7, C needed it to be broadcast.
  // From opset 29 on, A may have any rank.
  const auto matrix = [&](int index, std::string_view transposed) {
    Node* x = n.input(index);
    check(x->rank() < 0 || x->rank() == 2 || (index == 0 && n.opset() >= 29),
          "input {} must have 2 axes, but has {}", index + 1, x->rank());
    if (!n.flag(transposed) || x->shape().size() < 2) return x;
    return n.transpose(x, order_with_last(x->rank(), x->rank() - 2));
  };
  const double alpha = n.real("alpha", 1);
  const double beta = n.real("beta", 1);
  const DType dtype = n.input(0)->dtype();
  // Integers are scaled by a fraction in floating point, and then truncated.
  const bool widens =
      !is_floating(dtype) && (alpha != std::trunc(alpha) || beta != std::trunc(beta));
  const auto scaled = [&](Node* given, double factor) {
    const Term x = widens ? n.term(given).cast(DType::float64) : n.term(given);
    if (factor < 0 && info(x.dtype()).kind == 'u') return 0 - x * -factor;
    return factor == 1 ? x : x * factor;
  };
  const Term y = scaled(n.add(MatMul{}, {matrix(0, "transA"), matrix(1, "transB")}), alpha);
  Node* c = n.optional_input(2);
  return (c == nullptr || beta == 0 ? y : y + scaled(c, beta)).cast(dtype);
}

Node* convolve(NodeImporter& n, const Op& op) {
  const Shape& shape = n.input(1)->shape();
  if (const Dims kernel = n.dims("kernel_shape"); !kernel.empty()) {
    check(shape.size() > 2 && may_be_equal(to_shape(kernel), shape.slice(2, shape.size())),
          "kernel_shape is {}, but the weights have shape {}", kernel, shape);
  }
  Node* y = n.add(op, {n.input(0), n.input(1)});
  Node* bias = n.optional_input(2);
  if (bias == nullptr) return y;
  const Dim channels = y->rank() < 0 ? product(bias->shape()) : y->shape()[1];
  check(may_be_equal(bias->shape(), {channels}),
        "the bias has shape {}, but there are {} output channels", bias->shape(), channels);
  return n.apply(Fn::add, {y, per_channel(n, bias, shape.size())});
}

Node* conv(NodeImporter& n) {
  return convolve(n, conv_for(n.input(0)->dtype(), read_window(n), n.integer("group", 1)));
}

Node* conv_transpose(NodeImporter& n) {
  return convolve(n, ConvTranspose{read_window(n), n.integer("group", 1), n.dims("output_padding"),
                                   n.dims("output_shape")});
}

Node* batch_norm(NodeImporter& n) {
  check_supported(n.flag("is_test", n.opset() >= 7),
                  "training mode is not supported before opset 14");
  const double momentum = n.real("momentum", 0.9F);
  const Term x = n.term(0).widened();
  const bool spatial = n.flag("spatial", true);
  const auto parameter = [&](int index) {
    const Term values = n.term(index).cast(x.dtype());
    return spatial ? per_channel_of(x, values) : values.reshape({x.shape(1)});
  };
  const bool training = n.flag("training_mode");
  const Dims others = Dims{0} + axes_from(2, training ? x.rank() : 0);
  const Term mean = training ? x.mean(others) : parameter(3);
  const Term centered = x - mean;
  const Term variance = training ? (centered * centered).mean(others) : parameter(4);
  for (int output = 1; training && output <= 2; ++output) {
    const Term running =
        parameter(2 + output) * momentum + (output == 1 ? mean : variance) * (1 - momentum);
    n.set_output(output, running.flat().cast(n.input(2 + output)->dtype()));
  }
  const Term factor = parameter(1) / (variance + n.real("epsilon", kEpsilon)).apply(Fn::sqrt);
  return (centered * factor + parameter(2)).cast(n.input(0)->dtype());
}

/// Sets the second and third outputs of LayerNormalization.
void add_statistics(NodeImporter& n, const Normalize& norm) {
  Node* x = n.cast(n.input(0), DType::float32);
  std::vector<Dim> axes;
  for (int axis = normalize_axis(norm.axis, x->shape().size()); axis < x->rank(); ++axis) {
    axes.emplace_back(axis);
  }
  const auto mean_of = [&](Node* y) {
    return n.add(Reduce{.keeps_axes = true, .averages = true}, {y, n.list(axes)});
  };
  Node* mean = mean_of(x);
  n.set_output(1, mean);
  if (!n.wants_output(2)) return;
  Node* deviation = n.apply(Fn::sub, {x, mean});
  n.set_output(
      2, n.map({mean_of(n.apply(Fn::mul, {deviation, deviation}))}, [&](std::span<const Expr> in) {
        return reciprocal(Expr::apply(Fn::sqrt, {in[0] + norm.epsilon}));
      }));
}

Node* layer_norm(NodeImporter& n) {
  n.expect_float32_stash();
  const Normalize norm{n.integer("axis", -1), n.real("epsilon", kEpsilon)};
  if (n.wants_output(1) || n.wants_output(2)) add_statistics(n, norm);
  std::vector<Node*> inputs{n.input(0), n.input(1)};
  if (Node* shift = n.optional_input(2)) inputs.push_back(shift);
  return n.add(norm, inputs);
}

Node* rms_norm(NodeImporter& n) {
  n.expect_float32_stash();
  const Normalize norm{n.integer("axis", -1), n.real("epsilon", kEpsilon), false};
  Node* scale = n.input(1);
  if (scale->dtype() == n.input(0)->dtype()) return n.add(norm, {n.input(0), scale});
  return n.apply(Fn::mul, {n.cast(n.add(norm, {n.input(0)}), scale->dtype()), scale});
}

Node* scale_and_shift(NodeImporter& n, Node* x) {
  const Term y = n.term(x);
  return y * per_channel_of(y, n.term(1)) + per_channel_of(y, n.term(2));
}

Node* instance_norm(NodeImporter& n) {
  return scale_and_shift(n, n.add(Normalize{2, n.real("epsilon", kEpsilon)}, {n.input(0)}));
}

Node* group_norm(NodeImporter& n) {
  n.expect_float32_stash();
  Node* x = n.input(0);
  const int64_t groups = n.integer("num_groups");
  const Dim channels = x->shape().size() >= 2 ? x->shape()[1] : 1;
  check(groups > 0 && !differ(channels / groups * groups, channels),
        "{} channels cannot be split into {} groups", channels, groups);
  Node* grouped = n.add(Reshape{.zero_copies = true}, {x, n.list({0, groups, -1})});
  Node* y = n.add(Normalize{2, n.real("epsilon", kEpsilon)}, {grouped});
  // Before opset 21 there is a scale and a shift for each group, not for each channel.
  return n.opset() < 21 ? n.reshape_like(scale_and_shift(n, y), x)
                        : scale_and_shift(n, n.reshape_like(y, x));
}

Node* softmax(NodeImporter& n, bool logarithm) {
  Node* x = n.input(0);
  const int64_t axis = n.integer("axis", n.opset() < 13 ? 1 : -1);
  if (n.opset() >= 13 || axis == -1 || (axis >= 0 && axis == x->rank() - 1)) {
    return n.add(Softmax{axis, logarithm}, {x});
  }
  // Before opset 13 the axes from `axis` on count as one.
  return n.reshape_like(n.add(Softmax{1, logarithm}, {n.add(Flatten{.axis = axis}, {x})}), x);
}

}  // namespace

void add_network_importers(ImporterTable& table) {
  using N = NodeImporter;
  table.insert({
      {"BatchNormalization", {batch_norm, 6, "training mode from opset 14 on"}},
      {"Conv", {conv, 1, "1 to 3 spatial axes"}},
      {"ConvTranspose", {conv_transpose, 1, "1 to 3 spatial axes"}},
      {"Gemm", {gemm}},
      {"GroupNormalization", {group_norm, 1, "stash_type is float32"}},
      {"InstanceNormalization", {instance_norm}},
      {"LayerNormalization", {layer_norm, 1, "stash_type is float32"}},
      {"LogSoftmax", {[](N& n) { return softmax(n, true); }}},
      {"MatMul", {[](N& n) { return n.add(MatMul{}, {n.input(0), n.input(1)}); }}},
      {"RMSNormalization", {rms_norm, 1, "stash_type is float32"}},
      {"Softmax", {[](N& n) { return softmax(n, false); }}},
  });
}

}  // namespace tilecast::onnx

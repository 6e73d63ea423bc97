// The operators of nn.h that multiply by weights: linear and convolution, plain and prepared.
#include <array>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "layout/axes.h"
#include "ops/conv.h"
#include "ops/conv_transpose.h"
#include "ops/matmul.h"
#include "ops/nn_call.h"

namespace tilecast::nn {

struct Prepared::Layer {
  std::string_view name;
  Settings settings;  ///< All that sets `op`.
  Op op;
  int rank;  ///< Of a convolution, or 0.
  Activation activation;
  Tensor weight;  ///< As `op` reads it.
  Tensor bias;
  DType dtype = weight.dtype();  ///< That the weight was given in.

  Tensor operator()(const Tensor& x) const {
    return run_recipe(name, {settings.key, activation, dtype}, {&x, &weight, &bias}, 2,
                      [&](Schedule& schedule, std::span<const MaybeOperand> in) {
                        check(x.dtype() == dtype, "the input is {}, but the weight is {}",
                              x.dtype(), dtype);
                        const auto apply = [&](const Operand& input) {
                          return schedule.cast(product(schedule, input, *in[1], in[2]), dtype);
                        };
                        return rank == 0 ? apply(*in[0]) : on_batch(*in[0], rank, apply);
                      });
  }

  /// The type that it computes in.
  DType wide() const { return is_floating(dtype) ? compute_dtype(dtype) : dtype; }

  Operand product(Schedule& schedule, const Operand& x, const Operand& weights,
                  const MaybeOperand& terms) const {
    check_supported(is_floating(dtype) || activation == Activation::none,
                    "an activation needs floats, but the input is {}", dtype);
    std::vector<Operand> inputs{schedule.cast(x, wide()), schedule.cast(weights, wide())};
    Expr epilogue = Expr::input(0, wide());
    if (terms) {
      expect_dtype_of(x, *terms, "bias");
      inputs.push_back(
          per_channel(schedule.cast(*terms, wide()), outputs(inputs), rank + 2, "bias"));
      epilogue = epilogue + Expr::input(1, wide());
    }
    epilogue = activated(epilogue, activation);
    if (wide() == DType::float32 && op.epilogue() != nullptr) {
      return schedule.call(op.with_epilogue(epilogue), inputs);
    }
    const Operand y = schedule.call(op, {inputs[0], inputs[1]});
    if (terms) return schedule.map(epilogue, {y, inputs[2]});
    return activation == Activation::none ? y : schedule.map(epilogue, {y});
  }

  /// How many channels the result of `op` has.
  int64_t outputs(std::span<const Operand> inputs) const {
    const Fact x{inputs[0].dtype, to_shape(inputs[0].shape())};
    const Fact weights{inputs[1].dtype, to_shape(inputs[1].shape())};
    const std::array facts{&x, &weights};
    Inference inference(facts, nullptr);
    op.infer(inference);
    const Shape& shape = *inference.result().shape;
    return (rank == 0 ? shape.back() : shape[1]).value();
  }
};

namespace {

using Layer = Prepared::Layer;

Layer linear_layer(const Tensor& weight, const Tensor& bias, Activation activation) {
  check(weight.defined() && weight.dim() == 2,
        "linear: the weight must be a matrix, but has shape {}", weight.shape());
  return {"linear", {}, MatMul{}, 0, activation, weight.transpose(0, 1), bias};
}

Layer conv_layer(bool transposed, int rank, const Tensor& weight, const Tensor& bias,
                 const ConvOptions& options) {
  const std::string_view name = transposed ? "conv_transpose" : "conv";
  check(1 <= rank && rank <= 3 && weight.dim() == rank + 2,
        "{}: a weight of shape {} does not suit {} spatial axes, of which there may be 1 to 3",
        name, weight.shape(), rank);
  const Dims pads = for_each_axis(options.padding, rank, "padding");
  const Dims extra = for_each_axis(options.output_padding, rank, "output_padding");
  const Window window{for_each_axis(options.stride, rank, "stride"),
                      for_each_axis(options.dilation, rank, "dilation"), pads + pads,
                      options.same ? Window::Padding::same_upper : Window::Padding::given};
  check(transposed || extra == Dims::filled(rank, 0),
        "conv: only a transposed one takes output_padding");
  return {name,
          {window.strides, window.dilations, pads, extra, options.groups, options.same},
          transposed ? Op(ConvTranspose{window, options.groups, extra})
                     : Op(Conv{window, options.groups}),
          rank,
          options.activation,
          weight,
          bias};
}

Prepared packed(Layer layer) {
  const Tensor weight = layer.weight.to(layer.wide());
  const Fact input{weight.dtype()};
  const Fact weights{weight.dtype(), to_shape(weight.shape()), weight};
  const std::array facts{&input, &weights};
  const std::optional<Packing> packing = layer.op.pack(Inference(facts, nullptr));
  if (packing && weight.device() == Device::cpu) {
    layer.settings.add(weight.shape());
    layer.op = packing->consumer;
    layer.weight = evaluate(packing->packer, {weight});
  } else {
    layer.weight = copy_of(weight);
  }
  if (layer.bias.defined()) layer.bias = copy_of(layer.bias);
  return Prepared(std::make_shared<const Layer>(std::move(layer)));
}

}  // namespace

Tensor Prepared::operator()(const Tensor& x) const { return (*layer_)(x); }

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Activation activation) {
  return linear_layer(weight, bias, activation)(x);
}

Tensor conv(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
            const ConvOptions& options) {
  return conv_layer(false, rank, weight, bias, options)(x);
}

Tensor conv_transpose(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvOptions& options) {
  return conv_layer(true, rank, weight, bias, options)(x);
}

Prepared prepare_linear(const Tensor& weight, const Tensor& bias, Activation activation) {
  return packed(linear_layer(weight, bias, activation));
}

Prepared prepare_conv(const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return packed(conv_layer(false, weight.dim() - 2, weight, bias, options));
}

Prepared prepare_conv_transpose(const Tensor& weight, const Tensor& bias,
                                const ConvOptions& options) {
  return packed(conv_layer(true, weight.dim() - 2, weight, bias, options));
}

}  // namespace tilecast::nn

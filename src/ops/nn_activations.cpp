// The activations of nn.h.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "ops/nn_call.h"

namespace tilecast {
namespace {

using nn::Activation;

constexpr std::array<std::string_view, 17> kNames{
    "none", "relu",      "relu6",    "leaky_relu",  "elu",      "selu",
    "gelu", "gelu_tanh", "silu",     "mish",        "sigmoid",  "logsigmoid",
    "tanh", "softplus",  "hardtanh", "hardsigmoid", "hardswish"};

Expr clamped(const Expr& x, double low, double high) {
  return min(max(x, x.like(low)), x.like(high));
}

/// `formula` of the input, with 16-bit floats computed in float32.
Expr rounded(const Operand& input, bool takes_integers, FunctionRef<Expr(const Expr&)> formula) {
  const DType dtype = input.dtype;
  check_supported(is_floating(dtype) || (takes_integers && is_integer(dtype)),
                  "{} is not supported; only floats are", dtype);
  return formula(Expr::input(0, dtype).cast(compute_dtype(dtype))).cast(dtype);
}

struct Mapping {
  std::string_view name;
  Settings settings;
  bool inplace = false;
  bool takes_integers = false;

  Tensor run(const Tensor& x, FunctionRef<Expr(const Expr&)> formula) const {
    const std::array inputs{&x};
    return EagerCall{name, settings.key, inputs, inplace ? &x : nullptr, 0, true}.run(
        [&](Schedule& schedule, std::span<const Operand> in) {
          return schedule.map(rounded(in[0], takes_integers, formula), {in[0]});
        });
  }
};

}  // namespace

Expr activated(const Expr& x, Activation activation) {
  switch (activation) {
    case Activation::none: break;
    case Activation::relu: return relu(x);
    case Activation::relu6: return clamped(x, 0, 6);
    case Activation::leaky_relu: return leaky_relu(x, x.like(0.01));
    case Activation::elu: return elu(x, 1);
    case Activation::selu: return elu(x, 1.6732632423543772) * 1.0507009873554805;
    case Activation::gelu: return Expr::apply(Fn::gelu, {x});
    case Activation::gelu_tanh: return tanh_gelu(x);
    case Activation::silu: return silu(x);
    case Activation::mish: return x * Expr::apply(Fn::tanh, {softplus(x)});
    case Activation::sigmoid: return Expr::apply(Fn::sigmoid, {x});
    case Activation::logsigmoid: return softplus(x * -1) * -1;
    case Activation::tanh: return Expr::apply(Fn::tanh, {x});
    case Activation::softplus: return softplus(x);
    case Activation::hardtanh: return clamped(x, -1, 1);
    case Activation::hardsigmoid: return hard_sigmoid(x, 1.0 / 6, 0.5);
    case Activation::hardswish: return hard_swish(x);
  }
  return x;
}

Activation nn::activation_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail(ErrorKind::value, "there is no activation \"{}\"; the choices are {}", name, join(kNames));
  }
  return static_cast<Activation>(found - kNames.begin());
}

Tensor nn::activate(const Tensor& x, Activation activation, bool inplace) {
  const bool takes_integers = activation <= Activation::relu6;
  return Mapping{kNames.at(static_cast<std::size_t>(activation)), {}, inplace, takes_integers}.run(
      x, [&](const Expr& v) { return activated(v, activation); });
}

Tensor nn::gelu(const Tensor& x, std::string_view approximate) {
  check(approximate == "none" || approximate == "tanh",
        R"(gelu: approximate is "{}", but must be "none" or "tanh")", approximate);
  return activate(x, approximate == "none" ? Activation::gelu : Activation::gelu_tanh);
}

Tensor nn::leaky_relu(const Tensor& x, double negative_slope, bool inplace) {
  return Mapping{"leaky_relu", {negative_slope}, inplace}.run(
      x, [&](const Expr& v) { return leaky_relu(v, v.like(negative_slope)); });
}

Tensor nn::elu(const Tensor& x, double alpha, bool inplace) {
  return Mapping{"elu", {alpha}, inplace}.run(x, [&](const Expr& v) { return elu(v, alpha); });
}

Tensor nn::hardtanh(const Tensor& x, double low, double high, bool inplace) {
  check(low <= high, "hardtanh: the lower bound {} is above the upper, {}", low, high);
  return Mapping{"hardtanh", {low, high}, inplace}.run(
      x, [&](const Expr& v) { return clamped(v, low, high); });
}

Tensor nn::softplus(const Tensor& x, double beta, double threshold) {
  return Mapping{"softplus", {beta, threshold}}.run(x, [&](const Expr& v) {
    return select(less(v.like(threshold), v * beta), v, softplus(v * beta) / v.like(beta));
  });
}

Tensor nn::prelu(const Tensor& x, const Tensor& weight) {
  return run_recipe("prelu", {}, {&x, &weight}, 2, [](Schedule& schedule, auto in) {
    const Operand& input = *in[0];
    expect_dtype_of(input, *in[1], "weight");
    const Operand slopes =
        in[1]->layout.numel() == 1
            ? schedule.reshape(*in[1], {})
            : per_channel(*in[1], input.rank() > 1 ? input.shape()[1] : 1, input.rank(), "weight");
    const auto formula = [&](const Expr& v) {
      return leaky_relu(v, Expr::input(1, input.dtype).cast(v.dtype()));
    };
    return schedule.map(rounded(input, false, formula), {input, slopes});
  });
}

}  // namespace tilecast

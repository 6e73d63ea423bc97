// The operators of nn.h that rescale by statistics: softmax and the normalisations.
#include <limits>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "layout/axes.h"
#include "ops/elementwise.h"
#include "ops/nn_call.h"
#include "ops/normalize.h"
#include "tensor/values.h"

namespace tilecast::nn {
namespace {

/// The type that statistics of `x` are computed in, and that its parameters are converted to.
DType wide_dtype(const Operand& x) {
  check_supported(is_floating(x.dtype), "{} is not supported; only floats are", x.dtype);
  return compute_dtype(x.dtype);
}

Tensor normalize_rows(std::string_view name, const Normalize& op, const Tensor& x,
                      const Dims& shape, const Tensor& weight, const Tensor& bias) {
  return run_recipe(
      name, {shape, op.epsilon}, {&x, &weight, &bias}, 1, [&](Schedule& schedule, auto in) {
        const DType wide = wide_dtype(*in[0]);
        check(!shape.empty() && shape.size() <= x.dim() &&
                  x.shape().slice(x.dim() - shape.size(), x.dim()) == shape,
              "the input has shape {}, which does not end in normalized_shape {}", x.shape(),
              shape);
        std::vector<Operand> inputs{schedule.cast(*in[0], wide)};
        if (in[2] && !in[1]) inputs.push_back(schedule.constant(scalar_tensor(1, wide)));
        for (const MaybeOperand& parameter : in.subspan(1)) {
          if (!parameter) continue;
          check(parameter->shape() == shape, "the weight and the bias must have shape {}, not {}",
                shape, parameter->shape());
          inputs.push_back(schedule.cast(*parameter, wide));
        }
        return schedule.cast(schedule.call(op, inputs), x.dtype());
      });
}

/// A formula over an image and values for each of its channels.
class ChannelFormula {
 public:
  ChannelFormula(Schedule& schedule, const Operand& image)
      : value(Expr::input(0, image.dtype).cast(wide_dtype(image))),
        schedule_(schedule),
        inputs_{image} {}

  Operand spread(const Operand& values, std::string_view what) const {
    return per_channel(schedule_.cast(values, value.dtype()), inputs_[0].shape()[1],
                       inputs_[0].rank(), what);
  }
  Expr read(const Operand& spread_values) {
    inputs_.push_back(spread_values);
    return Expr::input(count(inputs_) - 1, spread_values.dtype);
  }
  Operand finish(const MaybeOperand& weight, const MaybeOperand& bias, DType dtype) {
    if (weight) value = value * read(spread(*weight, "weight"));
    if (bias) value = value + read(spread(*bias, "bias"));
    if (inputs_.size() == 1) return schedule_.cast(inputs_[0], dtype);
    return schedule_.call(Elementwise{value.cast(dtype)}, inputs_);
  }

  Expr value;

 private:
  Schedule& schedule_;
  std::vector<Operand> inputs_;
};

int64_t channels_of(const Tensor& x) {
  check(x.dim() >= 2, "the input needs at least 2 axes, but has shape {}", x.shape());
  return x.shape()[1];
}

/// Without `groups`, each channel is one.
Tensor normalize_groups(std::string_view name, const Tensor& x, std::optional<int64_t> groups,
                        const Tensor& weight, const Tensor& bias, double eps) {
  return run_recipe(
      name, {groups.value_or(0), eps}, {&x, &weight, &bias}, 1, [&](Schedule& schedule, auto in) {
        const int64_t channels = channels_of(x);
        const int64_t parts = groups.value_or(std::max<int64_t>(channels, 1));
        check(parts > 0 && channels % parts == 0, "{} channels cannot be split into {} groups",
              channels, parts);
        check(groups || x.dim() > 2, "the input has no spatial axes: its shape is {}", x.shape());
        const Operand grouped = schedule.reshape(
            schedule.cast(*in[0], wide_dtype(*in[0])),
            Dims{x.shape()[0], parts, channels / parts} + x.shape().slice(2, x.dim()));
        const Operand y = schedule.reshape(schedule.call(Normalize{2, eps}, {grouped}), x.shape());
        return ChannelFormula(schedule, y).finish(in[1], in[2], x.dtype());
      });
}

Operand normalize_by_batch(Schedule& schedule, const Operand& x, double eps) {
  Dims swap = iota(x.rank());
  std::swap(swap[0], swap[1]);
  const Operand y = schedule.call(Normalize{1, eps},
                                  {schedule.cast(x.with(x.layout.permuted(swap)), wide_dtype(x))});
  return schedule.to_order(y.with(y.layout.permuted(swap)), x.layout.axis_order());
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) { return evaluate(Softmax{axis, false}, {x}); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return evaluate(Softmax{axis, true}, {x}); }

Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  return normalize_rows("layer_norm", {-shape.size(), eps}, x, shape, weight, bias);
}

Tensor rms_norm(const Tensor& x, const Dims& shape, const Tensor& weight,
                std::optional<double> eps) {
  const double usual = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  return normalize_rows("rms_norm", {-shape.size(), eps.value_or(usual), false}, x, shape, weight,
                        {});
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  return normalize_groups("group_norm", x, groups, weight, bias, eps);
}

Tensor instance_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  return normalize_groups("instance_norm", x, std::nullopt, weight, bias, eps);
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double eps) {
  const auto recipe = [&](Schedule& schedule, std::span<const MaybeOperand> in) {
    channels_of(x);
    check(mean.defined() == variance.defined(), "give both the mean and the variance, or neither");
    if (!mean.defined()) {
      return ChannelFormula(schedule, normalize_by_batch(schedule, *in[0], eps))
          .finish(in[3], in[4], x.dtype());
    }
    ChannelFormula y(schedule, *in[0]);
    const Expr a = Expr::input(0, y.value.dtype());
    const Expr deviation = Expr::apply(Fn::sqrt, {a + eps});
    const Operand variances = y.spread(*in[2], "variance");
    const Operand factors = in[3] ? schedule.map(Expr::input(1, a.dtype()) / deviation,
                                                 {variances, y.spread(*in[3], "weight")})
                                  : schedule.map(reciprocal(deviation), {variances});
    y.value = y.value - y.read(y.spread(*in[1], "mean"));
    y.value = y.value * y.read(factors);
    return y.finish({}, in[4], x.dtype());
  };
  return run_recipe("batch_norm", eps, {&x, &mean, &variance, &weight, &bias}, 1, recipe);
}

}  // namespace tilecast::nn

// scaled_dot_product_attention of nn.h.
#include <cmath>
#include <limits>
#include <numeric>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "layout/axes.h"
#include "ops/attention.h"
#include "ops/nn_call.h"
#include "tensor/values.h"

namespace tilecast::nn {
namespace {

Operand positions(Schedule& schedule, const Dims& shape) {
  std::vector<int64_t> values(product(shape));
  std::iota(values.begin(), values.end(), 0);
  return schedule.constant(from_integers(values, shape, DType::int32));
}

/// `in` holds the query, the key, the value and the mask.
Operand attend(Schedule& schedule, std::span<const MaybeOperand> in,
               const AttentionOptions& options) {
  const DType dtype = in[0]->dtype;
  check_supported(is_floating(dtype) && dtype != DType::float64,
                  "{} is not supported; float32, float16 and bfloat16 are", dtype);
  std::vector<Operand> inputs;
  for (const MaybeOperand& x : in.first(Attention::kOwnInputs)) {
    check(x->rank() >= 2, "query, key and value need at least 2 axes, but one has shape {}",
          x->shape());
    expect_dtype_of(*in[0], *x, "key or the value");
    // Left to the operator, the widening would change the dtype of a mask too.
    inputs.push_back(in[3] ? schedule.cast(*x, DType::float32) : *x);
  }
  Layout& keys = inputs[1].layout;
  keys = keys.permuted(order_with_last(keys.rank(), keys.rank() - 2));
  const Dims sizes{in[0]->shape()[in[0]->rank() - 2], keys.shape.back()};

  const auto depth = static_cast<double>(std::max<int64_t>(in[0]->shape().back(), 1));
  Expr score = Expr::input(0, DType::float32) * options.scale.value_or(1 / std::sqrt(depth));
  const Expr masked = score.like(-std::numeric_limits<double>::infinity());
  const auto read = [&](const Operand& x) {
    inputs.push_back(x);
    return Expr::input(count(inputs) - Attention::kOwnInputs, x.dtype);
  };
  if (in[3] && in[3]->dtype == DType::boolean) {
    score = select(read(*in[3]), score, masked);
  } else if (in[3]) {
    check(is_floating(in[3]->dtype), "attn_mask is {}, but must hold bools or floats",
          in[3]->dtype);
    score = score + read(*in[3]).cast(DType::float32);
  }
  if (options.is_causal) {
    const Expr query = read(positions(schedule, {sizes[0], 1}));
    score = select(Expr::apply(Fn::less_equal, {read(positions(schedule, {sizes[1]})), query}),
                   score, masked);
  }
  return schedule.cast(
      schedule.call(Attention{score, AttentionGuard::masked_rows, options.enable_gqa}, inputs),
      dtype);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Settings settings{options.is_causal, options.scale.has_value(), options.scale.value_or(0),
                          options.enable_gqa};
  return run_recipe("scaled_dot_product_attention", settings,
                    {&query, &key, &value, &options.attn_mask}, 3,
                    [&](Schedule& schedule, auto in) { return attend(schedule, in, options); });
}

}  // namespace tilecast::nn

// What pooling and interpolation share: running the resampling kernel on any dtype.
#include "ops/resample.h"

#include "expr/formulas.h"
#include "ops/backend.h"

namespace tilecast {
namespace {

/// Whether the kernel can write this part of a concatenation, if its axes lie in `order`.
bool can_write(const Layout& part, const Dims& order, const std::vector<Taps>& taps) {
  if (order.empty() || part.numel() == 0 || part.axis_order().back() != order.back()) return false;
  const int64_t depth = part.shape[order.back()];
  const std::optional<Layout> runs = part.permuted(order).reshaped({part.numel() / depth, depth});
  return runs && runs->strides[1] == 1 && depth >= kLeastSpacedDepth &&
         taps[order.back()].results() == 0;
}

}  // namespace

void expect_resampled_dtype(const Inference& in) {
  const DType dtype = in.dtype(0);
  check_supported(is_floating(dtype) || (is_integer(dtype) && size_of(dtype) <= 4),
                  "{} is not supported; floats and integers of up to 32 bits are", dtype);
}

Operand resample(Call& call, std::string_view name, Blend blend, std::vector<Taps> taps) {
  Schedule& schedule = call.schedule;
  const DType dtype = call.dtype(0);
  const bool single = size_of(dtype) <= (is_floating(dtype) ? 4 : 2);
  Operand x = schedule.cast(call[0], single ? DType::float32 : DType::float64);
  const Dims shape = call.result_shape();
  // Where the result is wanted in another order, the smaller side is transposed.
  const Dims wanted = call.wish_or(x.layout.axis_order());
  if (wanted != x.layout.axis_order() && product(shape) > x.layout.numel()) {
    x = schedule.to_order(x, wanted);
  }
  const Dims order = x.layout.axis_order();
  const std::optional<Operand> place = x.dtype == dtype ? call.offered(order) : std::nullopt;
  const Operand out = place && can_write(place->layout, order, taps)
                          ? *place
                          : schedule.temporary(x.dtype, Layout::dense(shape, order));
  schedule.backend().resample(schedule, name, {blend, out.layout, x.layout, std::move(taps)}, out,
                              x);
  if (is_floating(dtype)) return schedule.cast(out, dtype);
  return schedule.map(saturate(Expr::apply(Fn::round, {Expr::input(0, x.dtype)}), dtype), {out});
}

}  // namespace tilecast

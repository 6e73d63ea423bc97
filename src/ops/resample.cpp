// What pooling and interpolation share: running the resampling kernel on any dtype.
#include "ops/resample.h"

#include "expr/formulas.h"
#include "ops/backend.h"

namespace tilecast {

void expect_resampled_dtype(const Inference& in) {
  const DType dtype = in.dtype(0);
  check_supported(is_floating(dtype) || (is_integer(dtype) && size_of(dtype) <= 4),
                  "{} is not supported; floats and integers of up to 32 bits are", dtype);
}

Operand resample(Call& call, std::string_view name, Blend blend, std::vector<Taps> taps) {
  Schedule& schedule = call.schedule;
  const DType dtype = call.dtype(0);
  const bool single = size_of(dtype) <= (is_floating(dtype) ? 4 : 2);
  const Operand x = schedule.cast(call[0], single ? DType::float32 : DType::float64);
  const Operand out =
      schedule.temporary(x.dtype, Layout::dense(call.result_shape(), x.layout.axis_order()));
  schedule.backend().resample(schedule, name, {blend, out.layout, x.layout, std::move(taps)}, out,
                              x);
  if (is_floating(dtype)) return schedule.cast(out, dtype);
  return schedule.map(saturate(Expr::apply(Fn::round, {Expr::input(0, x.dtype)}), dtype), {out});
}

}  // namespace tilecast

// ONNX's linear quantisation: between floats and whole steps of a scale.
#include "ops/linear_quantization.h"

#include "kernels/requantize.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

void expect_alike(const Inference& in, int input, std::string_view what) {
  check(in.dtype(input) == in.dtype(0), "the values are {}, but their {} is {}", in.dtype(0), what,
        in.dtype(input));
}

Operand map_inputs(Call& call, Expr (*formula)(const Expr&, const Expr&, const Expr&)) {
  const auto input = [&](int i) { return Expr::input(i, call.dtype(i)); };
  return call.schedule.map(formula(input(0), input(1), input(2)), {call[0], call[1], call[2]},
                           call.wish_or(call[0].layout.axis_order()));
}

}  // namespace

void QuantizeLinear::infer(Inference& in) {
  const DType dtype = in.dtype(2);
  in.set_dtype(dtype);
  in.expect_floats(0);
  expect_alike(in, 1, "scale");
  check(is_integer(dtype) && size_of(dtype) <= 2, "values cannot be quantised to {}", dtype);
  in.set_broadcast_shape(in.shape(0), 1);
}

Operand QuantizeLinear::prepare(Call& call) {
  const Layout& x = call[0].layout;
  const Dims order = x.axis_order();
  if (call.dtype(0) != DType::float32 || call.dtype(2) != DType::uint8 || call.rank(1) > 0 ||
      call.rank(2) > 0 || !x.permuted(order).is_contiguous()) {
    return map_inputs(call, quantize_linear);
  }
  // The order stays, whatever is wished, since bytes are cheaper to move than floats.
  const Operand out = call.allocate(order);
  call.schedule.launch(quantize_bytes_kernel(x.numel()), {out, call[0], call[1], call[2]});
  return out;
}

void DequantizeLinear::infer(Inference& in) {
  in.set_dtype(in.dtype(1));
  check(is_integer(in.dtype(0)), "only integers can be dequantised, not {}", in.dtype(0));
  in.expect_floats(1);
  expect_alike(in, 2, "zero point");
  in.set_broadcast_shape(in.shape(0), 1);
}

Operand DequantizeLinear::prepare(Call& call) { return map_inputs(call, dequantize_linear); }

void ByteRange::infer(Inference& in) {
  check(in.dtype(0) == DType::float32, "the input must be float32, but is {}", in.dtype(0));
  in.set_shape({2});
}

Operand ByteRange::prepare(Call& call) {
  Schedule& schedule = call.schedule;
  const Operand x = schedule.to_order(call[0], call[0].layout.axis_order());
  const int64_t parts = extreme_parts(x.layout.numel());
  const Operand pairs = schedule.temporary(DType::float32, Layout::dense({parts, 2}));
  const Operand out = call.allocate({0});
  schedule.launch(extremes_kernel(x.layout.numel()), {pairs, x});
  schedule.launch(byte_range_kernel(parts), {out, pairs});
  return out;
}

}  // namespace tilecast

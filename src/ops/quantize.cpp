// Block-scaled int16 for the operands of a fast product.
#include "ops/quantize.h"

#include "kernels/matrix_engine.h"
#include "layout/axes.h"
#include "ops/schedule.h"

namespace tilecast {

void Quantize::infer(Inference& in) const {
  check(in.dtype(0) == DType::float32 && in.dtype(1) == DType::float32 &&
            in.dtype(2) == DType::int64 && in.rank(1) == 1 && in.rank(2) == 1 &&
            is_known(in.shape(1)),
        "quantising takes float32 data, a list of factors and a list of positions");
  check(0 < largest && largest <= kLargestStep, "{} is no bound for int16", largest);
  Shape shape = in.shape(0);
  const int along = normalize_axis(axis, shape.size());
  const Dim size = in.shape(1)[0];
  if (differ(shape[along], size)) {
    fail(ErrorKind::value, "the weights expect {} values on axis {}, but {} has {}", size, along,
         in.describe(0), shape[along]);
  }
  shape[along] = quantized_words(size.value()) + in.shape(2)[0];
  in.set_shape(shape);
}

Operand Quantize::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const int along = normalize_axis(axis, call.rank(0));
  const Dims last = order_with_last(call.rank(0), along);
  const Operand x = schedule.contiguous_along(call[0], along);
  const Operand out = call.allocate(last);
  const Operand rows = x.with(x.layout.permuted(last));
  const Quantizer quantizer{rows.shape().back(), call[2].shape()[0], largest};
  const std::array operands{out, rows, schedule.contiguous(call[1]), schedule.contiguous(call[2])};
  schedule.launch(quantize_kernel(out.layout.permuted(last), rows.layout, quantizer), operands);
  schedule.quantizing = Quantizing{quantizer, operands, count(schedule.steps())};
  return out;
}

void absorb_quantizing(Schedule& schedule, Product& product, std::vector<Operand>& operands) {
  const std::optional<Quantizing> last = std::exchange(schedule.quantizing, std::nullopt);
  if (!last || !last->has_one_reader || last->steps != count(schedule.steps())) return;
  const auto& [out, x, factors, exact] = last->operands;
  const int axis = product.a.rank() - 2;
  const int64_t rows = product.a.shape[axis];
  const int64_t words = product.a.shape.back();
  // The product must read all of the rows, in their order, as one matrix.
  const std::optional<Layout> matrix = x.layout.numel() == rows * last->quantizer.size
                                           ? x.layout.reshaped({rows, last->quantizer.size})
                                           : std::nullopt;
  Operand& a = operands[Product::kA];
  if (!matrix || a.buffer != out.buffer || product.window || !product.tiling.empty() ||
      product.c.numel() != rows * product.c.shape.back() || out.layout.numel() != rows * words ||
      product.a.strides[axis] != words || count(operands) + 3 > kMaxOperands) {
    return;
  }
  // Threads that share rows would each quantise them.
  const int threads = schedule.threads();
  const bool apart =
      is_split_by_rows(rows, words, product.c.shape.back()) && rows >= 2 * kTileRows * threads;
  if (threads > 1 && !apart) return;
  schedule.withdraw_last_step();
  product.quantizer = last->quantizer;
  product.a.strides[axis] = matrix->strides[0];
  a = x;
  operands.append_range(std::array{factors, exact});
}

Dims Quantize::wish(int input, int rank, const Dims& /*order*/) const {
  return input == 0 ? order_with_last(rank, normalize_axis(axis, rank)) : Dims{};
}

void check_int16_depth(int64_t int16_depth, Dim depth) {
  if (int16_depth == 0) return;
  // The last block is a scale, and then one or more runs of 16 values in pairs.
  const int64_t last_words = int16_depth > 0 ? (int16_depth - 1) % kQuantBlockWords : 0;
  check(last_words > 0 && last_words % 8 == 0 && depth.known() && int16_depth <= depth.value(),
        "{} of {} words cannot be int16 blocks", int16_depth, depth);
}

}  // namespace tilecast

// MatMul and Attention on the GPU.
#include "cuda/products.h"

#include <algorithm>

#include "base/visit_dtype.h"
#include "cuda/cublas.h"
#include "cuda/cudnn.h"
#include "cuda/kernels.h"
#include "cuda/operators.h"
#include "expr/formulas.h"
#include "kernels/epilogue.h"
#include "ops/elementwise.h"
#include "tensor/values.h"

namespace tilecast::cuda {
namespace {

Operand spread_over(const Operand& x, const Dims& batch) {
  return x.with(x.layout.broadcast_to(batch + x.shape().slice(x.rank() - 2, x.rank())));
}

/// `x` in `shape`, which is [batch, rows, columns], copied only if cuBLASLt cannot read it.
Operand as_matrices(Schedule& schedule, const Operand& x, const Dims& shape) {
  const Operand matrices = schedule.reshape(x, shape);
  return is_blas_layout(matrices.layout) ? matrices : schedule.contiguous(matrices);
}

/// Gives the epilogue to the library if it is a bias, a residual or both. Its ReLU is not
/// documented to keep a NaN, and its GELU is the tanh formula, so neither is used.
bool take_epilogue(const Expr& epilogue, const Dims& shape, std::span<const Operand> extras,
                   Gemm& gemm, std::vector<Operand>& operands) {
  const std::span<const Instruction> code = epilogue.code();
  std::optional<Operand> bias;
  std::optional<Operand> addend;
  for (int value = product_in(code), user = 0; value != count(code) - 1; value = user) {
    user = sole_user(code, value);
    if (user < 0 || code[user].fn != Fn::add) return false;
    const Instruction& other = code[code[user].args[0] + code[user].args[1] - value];
    if (other.fn != Fn::input) return false;
    const Operand& extra = extras[other.payload - 1];
    const std::optional<Layout> rows = extra.layout.broadcast_to(shape).reshaped(gemm.out.shape);
    if (!rows || rows->strides[2] != 1 || rows->shape[2] == 1) return false;
    const bool is_row = distinct_elements(*rows) == rows->shape[2] && rows->shape[0] == 1 && !bias;
    if (!is_row && (addend || !is_blas_layout(*rows))) return false;
    (is_row ? bias : addend) = extra.with(*rows);
  }
  gemm.has_bias = bias.has_value();
  if (bias) operands.push_back(*bias);
  if (addend) gemm.addend = operands.emplace_back(*addend).layout;
  return true;
}

/// cuBLASLt has no product of wide integers, so theirs is a sum along lines.
void launch_integer_product(Schedule& schedule, const Operand& out, const Operand& a,
                            const Operand& b) {
  const int rank = out.rank();
  const Dims shape = out.shape() + Dims{a.shape().back()};
  const DType wide = compute_dtype(out.dtype);
  const Layout columns = b.layout.permuted(order_with_last(b.rank(), b.rank() - 2));
  const Lines lines{
      {{{Expr::input(0, a.dtype).cast(wide) * Expr::input(1, b.dtype).cast(wide)}},
       Expr::input(FoldFormula::kFirstTotal, wide).cast(out.dtype)},
      {out.layout.with_axis(rank), a.layout.with_axis(a.rank() - 1).broadcast_to(shape),
       columns.with_axis(b.rank() - 2).broadcast_to(shape)},
      {out.dtype, a.dtype, b.dtype}};
  schedule.launch(lines_kernel("matmul", lines), {out, a, b});
}

/// The factor of a score that only scales the product.
std::optional<float> plain_scale(const Expr& score) {
  const std::span<const Instruction> code = score.code();
  if (code.size() == 1) return 1.0F;
  if (code.size() != 3 || code[2].fn != Fn::mul || code[1].fn != Fn::constant) return std::nullopt;
  return code[1].number() > 0 ? std::optional(static_cast<float>(code[1].number())) : std::nullopt;
}

}  // namespace

Operand matrix_in(Schedule& schedule, const Operand& panels, int64_t columns) {
  const int64_t depth = panels.shape()[1];
  const int64_t padded = panels.shape()[0] * panels.shape()[2];
  // The tensor cores want the depth contiguous, and the float32 kernels the columns.
  const bool by_column = schedule.algorithms().tensor_cores;
  const Operand dense = schedule.dense_weights(
      panels.with(panels.layout.permuted(by_column ? Dims{0, 2, 1} : Dims{1, 0, 2})),
      DType::float32);
  return dense.with(
      {{depth, columns}, by_column ? Dims{1, depth} : Dims{padded, 1}, dense.layout.offset});
}

void launch_epilogue(Schedule& schedule, const Operand& out, const Expr& epilogue,
                     std::span<const Operand> extras) {
  if (epilogue.code().size() == 1) return;
  std::vector<Operand> inputs{out};
  inputs.append_range(extras);
  Elementwise{epilogue}.launch(schedule, out, inputs);
}

void launch_product(Schedule& schedule, const Operand& out, const Operand& a, const Operand& b,
                    const Expr& epilogue, std::span<const Operand> extras) {
  const int64_t depth = a.shape().back();
  if (depth == 0) {
    schedule.copy(out, schedule.constant(scalar_tensor(0, out.dtype)));
    return launch_epilogue(schedule, out, epilogue, extras);
  }
  if (!is_floating(out.dtype)) return launch_integer_product(schedule, out, a, b);
  // All the rows that meet one matrix b go into one product.
  const Dims batch = out.shape().slice(0, out.rank() - 2);
  const int64_t columns = out.shape().back();
  const int64_t matrices = b.layout.numel() == depth * columns ? 1 : product(batch);
  const int64_t rows = out.layout.numel() / columns / matrices;
  std::vector<Operand> operands{
      schedule.reshape(out, {matrices, rows, columns}),
      as_matrices(schedule, spread_over(a, batch), {matrices, rows, depth}),
      as_matrices(schedule, matrices == 1 ? b : spread_over(b, batch), {matrices, depth, columns})};
  Gemm gemm{out.dtype, operands[0].layout, operands[1].layout, operands[2].layout,
            out.dtype == DType::float32 && schedule.algorithms().tensor_cores};
  const bool taken = take_epilogue(epilogue, out.shape(), extras, gemm, operands);
  schedule.launch(gemm_kernel(gemm), operands);
  if (!taken) launch_epilogue(schedule, out, epilogue, extras);
}

std::optional<Operand> prepare(const MatMul& op, Call& call) {
  Schedule& schedule = call.schedule;
  check_supported(op.int16_depth == 0, "the CUDA back end has no int16 products");
  const bool plain = op.epilogue == no_epilogue() && op.packed_columns == 0;
  if (!plain && call.dtype(0) != DType::float32) return std::nullopt;
  const Shape weights =
      op.packed_columns != 0 ? Shape{call.shape(1)[1], op.packed_columns} : call.shape(1);
  if (call.result().shape != matmul_shape(call, weights)) return prepare_unfused(op, call);

  const Operand result = call.allocate(iota(call.result_shape().size()));
  Operand a = call[0];
  Operand b = op.packed_columns != 0 ? matrix_in(schedule, call[1], op.packed_columns)
                                     : schedule.cast(call[1], a.dtype);
  // The result, and then the extras.
  std::vector<Operand> wholes{result};
  for (const Operand& extra : call.operands.subspan(Op::kInputsBeforeEpilogue)) {
    wholes.push_back(extra.with(extra.layout.broadcast_to(result.shape())));
  }
  for (Operand& x : wholes) {
    if (b.rank() == 1) x.layout = x.layout.with_axis(x.rank());
    if (a.rank() == 1) x.layout = x.layout.with_axis(x.rank() - 1);
  }
  if (b.rank() == 1) b.layout = b.layout.with_axis(1);
  if (a.rank() == 1) a.layout = a.layout.with_axis(0);
  launch_product(schedule, wholes[0], a, b, op.epilogue, std::span(wholes).subspan(1));
  return result;
}

/// cuDNN's attention takes 16-bit floats only. All else goes to the generated kernel.
std::optional<Operand> prepare(const Attention& op, Call& call) {
  const std::optional<float> scale = plain_scale(op.score);
  const DType dtype = call.dtype(0);
  const auto suits = [&](const Operand& x) {
    return x.rank() == 4 && x.shape().slice(0, 2) == call[0].shape().slice(0, 2) &&
           x.layout.numel() > 0;
  };
  if (dtype == DType::float32 || !scale || call.inputs() != Attention::kOwnInputs ||
      !std::ranges::all_of(call.operands, suits)) {
    return std::nullopt;
  }
  const Operand out = call.allocate({0, 2, 1, 3});
  const AttentionLayouts layouts{out.layout, call[0].layout, call[1].layout, call[2].layout};
  const auto generated = [=] {
    return attention_kernel(layouts, dtype, op.score, op.guard, false);
  };
  const auto in_rows = [](const Layout& x, int inner) {
    const Dims others = x.selected(inner, 0).strides;
    return x.strides[inner] == 1 && x.shape[inner] % 8 == 0 &&
           std::ranges::all_of(others,
                               [](int64_t stride) { return stride > 0 && stride % 8 == 0; });
  };
  std::optional<Kernel> kernel;
  if (in_rows(layouts.q, 3) && in_rows(layouts.k, 2) && in_rows(layouts.v, 3)) {
    kernel = fused_attention_kernel(layouts, dtype, *scale, [=] { return generated().run; });
  }
  call.schedule.launch(kernel ? *kernel : generated(), {out, call[0], call[1], call[2]});
  return out;
}

}  // namespace tilecast::cuda

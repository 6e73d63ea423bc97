// The product of floats with weights in blocks of 4-bit or 8-bit codes.
#include "ops/coded_matmul.h"

#include <algorithm>
#include <cstring>

#include "kernels/matrix_engine.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

/// [panels, blocks, words of a block]
Dims packed_shape(const CodedMatMul& op) {
  return {ceil_div(op.columns, kPanel), ceil_div(op.depth, op.format.block), op.format.words(1)};
}

}  // namespace

void CodedMatMul::infer(Inference& in) const {
  in.expect_float32();
  const int64_t block = format.block;
  check(format.is_coded() && block > 0 && block % WeightFormat::kBlockUnit == 0 &&
            block <= WeightFormat::kLargestBlock && depth > 0 && columns > 0,
        "there is no such format of weights");
  Layout::dense({depth, columns});
  if (in.dtype(1) != DType::int32 || !is_packed(in, 1, to_shape(packed_shape(*this)))) {
    fail(ErrorKind::value, "{} is not the packed form of {} x {} codes", in.describe(1), depth,
         columns);
  }
  check_product_expr(epilogue, in, Op::kInputsBeforeEpilogue);
  in.set_broadcast_shape(matmul_shape(in, {depth, columns}), Op::kInputsBeforeEpilogue);
}

Operand CodedMatMul::prepare(Call& call) const {
  if (call.result().shape != matmul_shape(call, {depth, columns})) {
    return prepare_unfused(*this, call);
  }
  const Operand a = call.schedule.contiguous_along(call[0], call.rank(0) - 1);
  return launch_matmul(call, a, call[1], {.weights = format}, epilogue);
}

Tensor CodedMatMul::pack_codes(const Tensor& codes, const Tensor& scales,
                               const Tensor& zero_points) const {
  constexpr int64_t kWord = sizeof(float);
  const Dims shape = packed_shape(*this);
  const Tensor panels = empty_in(shape, DType::int32, allocate_unpooled);
  std::ranges::fill(bytes_of(panels), std::byte{});
  const Tensor rows = codes.contiguous();
  const Tensor factors = scales.contiguous();
  const Tensor zeros = format.has_zero_points ? zero_points.contiguous() : Tensor();
  const int64_t row_bytes = ceil_div(depth * format.bits(), 8);
  const int64_t block_bytes = format.block * format.bits() / 8;

  for (int64_t column = 0; column < columns; ++column) {
    const int64_t lane = column % kPanel;
    const std::uint8_t* row = rows.data<std::uint8_t>() + column * rows.shape()[1];
    std::byte* block = bytes_of(panels).data() + column / kPanel * shape[1] * shape[2] * kWord;
    for (int64_t index = 0; index < shape[1]; ++index, block += shape[2] * kWord) {
      const int64_t at = column * shape[1] + index;
      std::memcpy(block + lane * kWord, factors.data<float>() + at, kWord);
      if (zeros.defined()) block[kPanel * kWord + lane] = std::byte{zeros.data<std::uint8_t>()[at]};
      std::byte* word = block + (format.header_words() + lane) * kWord;
      const Range part = block_part(row_bytes, block_bytes, index);
      for (int64_t i = 0; i < part.size(); ++i) {
        word[i / kWord * kWord * kPanel + i % kWord] = std::byte{row[part.begin + i]};
      }
    }
  }
  return panels;
}

}  // namespace tilecast

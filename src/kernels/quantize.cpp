// Block-scaled int16, the form of both operands of a fast product.
#include "kernels/quantize.h"

#include <cmath>
#include <cstring>

#include "kernels/targets.h"
#include "layout/axes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// With both norms at most this, and rounding adding at most 8 to each, Cauchy-Schwarz keeps the
// sum of a block's products within int32.
constexpr float kLongest = 46200;

/// For a block whose squares leave the range of float32. An infinity becomes 1 under an infinite
/// scale, so that the product gets its sign; two of them, or a NaN, make it NaN.
HWY_NOINLINE void quantize_extreme(float* out, const float* in, const float* factors, int64_t size,
                                   float limit) {
  const auto value = [&](int64_t i) { return static_cast<double>(in[i]) * factors[i]; };
  double squares = 0;
  double largest = 0;
  int infinities = 0;
  for (int64_t i = 0; i < size; ++i) {
    squares += value(i) * value(i);
    largest = std::max(largest, std::abs(value(i)));
    infinities += std::isinf(value(i)) ? 1 : 0;
  }
  const double scale = std::max(std::sqrt(squares) / kLongest, largest / limit);
  std::array<std::int16_t, kQuantBlock> steps{};
  for (int64_t i = 0; i < size && scale > 0; ++i) {
    steps[i] = static_cast<std::int16_t>(std::isinf(value(i)) ? std::copysign(1, value(i))
                                                              : std::nearbyint(value(i) / scale));
  }
  out[0] = static_cast<float>(infinities > 1 ? std::nan("") : scale);
  std::memcpy(out + 1, steps.data(), round_up(size, 16) * sizeof steps[0]);
}

struct Block {
  float* out;
  const float* in;
  const float* factors;
  int64_t size;

  HWY_INLINE F at(auto place) const { return place.load(in) * place.load(factors); }
};

/// So many blocks go through each stage together, since a stage waits long for the one before.
constexpr int64_t kBatch = 16;

void quantize_blocks(std::span<const Block> blocks, float limit) {
  std::array<float, kBatch> sums{}, largest{}, scales, inverses;
  for (int i = 0; i < count(blocks); ++i) {
    F squares = splat(0);
    F most = squares;
    for_each_place(blocks[i].size, [&](auto place) HWY_ATTR {
      const F x = blocks[i].at(place);
      squares = hn::MulAdd(x, x, squares);
      most = hn::Max(most, hn::Abs(x));
    });
    sums[i] = sum_of_lanes(squares);
    largest[i] = max_of_lanes(most);
  }
  for (int64_t i = 0; i < kBatch; i += kLanes) {
    const F scale =
        hn::Max(hn::Sqrt(load(&sums[i])) * splat(1 / kLongest), load(&largest[i]) / splat(limit));
    store(scale, &scales[i]);
    store(hn::IfThenZeroElse(scale == splat(0), splat(1) / scale), &inverses[i]);
  }
  for (int i = 0; i < count(blocks); ++i) {
    const Block block = blocks[i];
    const bool is_zero = largest[i] == 0 && sums[i] == 0;
    const bool is_moderate = 0x1p-80F < sums[i] && sums[i] < 0x1p80F;
    if (!is_zero && !is_moderate) {
      quantize_extreme(block.out, block.in, block.factors, block.size, limit);
      continue;
    }
    block.out[0] = scales[i];
    const F inverse = splat(inverses[i]);
    const hn::Rebind<std::int16_t, IntTag> shorts;
    auto* steps = reinterpret_cast<std::int16_t*>(block.out + 1);
    if (block.size % 16 != 0) std::memset(steps + block.size / 16 * 16, 0, 16 * sizeof *steps);
    for_each_place(block.size, [&](auto place) HWY_ATTR {
      hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(block.at(place) * inverse)), shorts,
                 steps + place.at);
    });
  }
}

void quantize_rows(const QuantizedRows& rows) {
  std::array<Block, kBatch> blocks;
  std::size_t waiting = 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    float* out = rows.out + row * rows.out_stride;
    const float* in = rows.in + row * rows.in_stride;
    for (int64_t at = 0; at < rows.size; at += kQuantBlock, out += kQuantBlockWords) {
      blocks[waiting++] = {out, in + at, rows.factors + at, std::min(kQuantBlock, rows.size - at)};
      if (waiting < kBatch) continue;
      quantize_blocks(blocks, rows.largest);
      waiting = 0;
    }
  }
  if (waiting > 0) quantize_blocks(std::span(blocks).first(waiting), rows.largest);
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

void quantize_rows(const QuantizedRows& rows) {
  TC_DISPATCH(quantize_rows)(rows);
  float* out = rows.out + quantized_words(rows.size);
  for (const int64_t position : rows.exact) {
    const float* in = rows.in + normalize_index(position, rows.size, 0);
    for (int64_t row = 0; row < rows.count; ++row)
      out[row * rows.out_stride] = in[row * rows.in_stride];
    ++out;
  }
}

Kernel quantize_kernel(const Layout& out, const Layout& in, const Quantizer& quantizer) {
  constexpr int64_t kFlops = 6;
  const int last = in.rank() - 1;
  MergedAxes lines(std::array{out.selected(last, 0), in.selected(last, 0)});
  std::vector<int64_t> strides;
  const int64_t length = lines.take(lines.shape.size() - 1, strides);
  const int64_t total = lines.numel() * length;
  const int64_t tasks = task_count(total, (quantizer.size + 16) * kFlops);
  return {"quantize", tasks, 0, in.numel() * kFlops, [=](const Task& task) {
            const Range part = even_part(total, tasks, task.index);
            for (int64_t row = part.begin; row < part.end;) {
              std::array<int64_t, 2> offsets{};
              lines.locate(row / length, offsets.data());
              const int64_t first = row % length;
              const QuantizedRows rows = quantizer.rows(
                  task.operand<float>(0) + offsets[0] + first * strides[0], strides[0],
                  task.operand<float>(1) + offsets[1] + first * strides[1], strides[1],
                  std::min(length - first, part.end - row), task.data + 2);
              quantize_rows(rows);
              row += rows.count;
            }
          }};
}

}  // namespace tilecast
#endif

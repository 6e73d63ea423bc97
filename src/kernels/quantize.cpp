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
constexpr float kLargest = 32767;

/// For a block whose squares leave the range of float32. An infinity becomes 1 under an infinite
/// scale, so that the product gets its sign; two of them, or a NaN, make it NaN.
HWY_NOINLINE void quantize_extreme(float* out, const float* in, const float* factors,
                                   int64_t size) {
  const auto value = [&](int64_t i) { return static_cast<double>(in[i]) * factors[i]; };
  double squares = 0;
  double largest = 0;
  int infinities = 0;
  for (int64_t i = 0; i < size; ++i) {
    squares += value(i) * value(i);
    largest = std::max(largest, std::abs(value(i)));
    infinities += std::isinf(value(i)) ? 1 : 0;
  }
  const double scale = std::max(std::sqrt(squares) / kLongest, largest / kLargest);
  std::array<std::int16_t, kQuantBlock> steps{};
  for (int64_t i = 0; i < size && scale > 0; ++i) {
    steps[i] = static_cast<std::int16_t>(std::isinf(value(i)) ? std::copysign(1, value(i))
                                                              : std::nearbyint(value(i) / scale));
  }
  out[0] = static_cast<float>(infinities > 1 ? std::nan("") : scale);
  std::memcpy(out + 1, steps.data(), round_up(size, 16) * sizeof steps[0]);
}

HWY_INLINE void quantize_block(float* out, const float* in, const float* factors, int64_t size) {
  F squares = splat(0);
  F largest = squares;
  for_each_place(size, [&](auto place) HWY_ATTR {
    const F x = place.load(in) * place.load(factors);
    squares = hn::MulAdd(x, x, squares);
    largest = hn::Max(largest, hn::Abs(x));
  });
  const float sum = sum_of_lanes(squares);
  const float most = max_of_lanes(largest);
  const bool is_zero = most == 0 && sum == 0;
  const bool is_moderate = 0x1p-80F < sum && sum < 0x1p80F;
  if (!is_zero && !is_moderate) {
    quantize_extreme(out, in, factors, size);
    return;
  }
  out[0] = std::max(std::sqrt(sum) * (1 / kLongest), most * (1 / kLargest));
  const F inverse = splat(is_zero ? 0 : 1 / out[0]);
  const hn::Rebind<std::int16_t, IntTag> shorts;
  auto* steps = reinterpret_cast<std::int16_t*>(out + 1);
  if (size % 16 != 0) std::memset(steps + size / 16 * 16, 0, 16 * sizeof *steps);
  for_each_place(size, [&](auto place) HWY_ATTR {
    const F x = place.load(in) * place.load(factors);
    hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(x * inverse)), shorts, steps + place.at);
  });
}

void quantize_row(float* out, const float* in, const float* factors, int64_t size) {
  for (int64_t at = 0; at < size; at += kQuantBlock, out += kQuantBlockWords) {
    quantize_block(out, in + at, factors + at, std::min(kQuantBlock, size - at));
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Kernel quantize_kernel(const Layout& out, const Layout& in, int64_t exact) {
  constexpr int64_t kFlops = 6;
  const int last = in.rank() - 1;
  const int64_t size = in.shape.back();
  const MergedAxes rows(std::array{out.selected(last, 0), in.selected(last, 0)});
  const int64_t tasks = task_count(rows.numel(), (size + 64) * kFlops);
  return {"quantize", tasks, 0, in.numel() * kFlops,
          [=, quantize = TC_DISPATCH(quantize_row)](const Task& task) {
            const Range part = even_part(rows.numel(), tasks, task.index);
            for (int64_t row = part.begin; row < part.end; ++row) {
              std::array<int64_t, 2> offsets{};
              rows.locate(row, offsets.data());
              float* words = task.operand<float>(0) + offsets[0];
              const float* values = task.operand<float>(1) + offsets[1];
              quantize(words, values, task.operand<float>(2), size);
              for (int64_t i = 0; i < exact; ++i) {
                words[quantized_words(size) + i] =
                    values[normalize_index(task.operand<int64_t>(3)[i], size, last)];
              }
            }
          }};
}

}  // namespace tilecast
#endif

// The mean and the spread of each channel of images whose channels lie side by side.
#include "kernels/moments.h"

#include <algorithm>
#include <cmath>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

/// Writes three rows: the means as they are rounded, the sums of the deviations from those, and the
/// sums of their squares.
void measure_block(float* means, const float* pixels, int64_t rows, int64_t stride,
                   int64_t channels) {
  float* const sums = means + channels;
  float* const squares = sums + channels;
  std::fill_n(means, 3 * channels, 0.0F);
  for (int64_t row = 0; row < rows; ++row) {
    const float* const x = pixels + row * stride;
    for_each_place(channels, [&](auto place) HWY_ATTR {
      place.store(place.load(means) + place.load(x), means);
    });
  }
  scale_row(means, means, channels, 1 / static_cast<float>(rows));
  for (int64_t row = 0; row < rows; ++row) {
    const float* const x = pixels + row * stride;
    for_each_place(channels, [&](auto place) HWY_ATTR {
      const F deviation = place.load(x) - place.load(means);
      place.store(place.load(sums) + deviation, sums);
      place.store(hn::MulAdd(deviation, deviation, place.load(squares)), squares);
    });
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {
namespace {

constexpr int64_t kFloat = sizeof(float);
constexpr int64_t kRowsOfBlock = 3;

int64_t block_count(const Layout& pixels) {
  // A block is read twice, so it should stay in L2, and its sums are short enough for float32.
  constexpr int64_t kBlockFloats = 64 << 10;
  return ceil_div(pixels.shape[1], std::clamp<int64_t>(kBlockFloats / pixels.shape[2], 16, 256));
}

}  // namespace

Dims block_moments_shape(const Layout& pixels) {
  return {pixels.shape[0], block_count(pixels), kRowsOfBlock, pixels.shape[2]};
}

Kernel block_moments_kernel(const Layout& pixels) {
  const int64_t blocks = block_count(pixels);
  const int64_t channels = pixels.shape[2];
  const int64_t all = pixels.shape[0] * blocks;
  const int64_t tasks =
      task_count(all, pixels.shape[1] / std::max<int64_t>(blocks, 1) * channels * kFloat);
  return {"moments", tasks, 0, 5 * pixels.numel(),
          [=, measure = TC_DISPATCH(measure_block)](const Task& task) {
            const Range part = even_part(all, tasks, task.index);
            for (int64_t i = part.begin; i < part.end; ++i) {
              const Range rows = even_part(pixels.shape[1], blocks, i % blocks);
              const int64_t first = i / blocks * pixels.strides[0] + rows.begin * pixels.strides[1];
              measure(task.operand<float>(0) + i * kRowsOfBlock * channels,
                      task.operand<float>(1) + first, rows.size(), pixels.strides[1], channels);
            }
          }};
}

Kernel join_moments_kernel(const Layout& pixels, double epsilon) {
  const int64_t blocks = block_count(pixels);
  const int64_t channels = pixels.shape[2];
  const auto join = [=, size = pixels.shape[1]](const Task& task) {
    const auto for_each_block = [&](const auto& visit) {
      for (int64_t i = 0; i < blocks; ++i) {
        const float* block =
            task.operand<float>(1) + (task.index * blocks + i) * kRowsOfBlock * channels;
        const auto rows = static_cast<double>(even_part(size, blocks, i).size());
        for (int64_t c = 0; c < channels; ++c) {
          visit(c, rows, block[c], block[channels + c], block[2 * channels + c]);
        }
      }
    };
    auto* const means = reinterpret_cast<double*>(task.scratch);
    double* const variances = means + channels;
    std::fill_n(means, 2 * channels, 0.0);
    const double share = 1 / static_cast<double>(size);
    for_each_block([&](int64_t c, double rows, double mean, double sum, double /*squares*/) {
      means[c] += (rows * mean + sum) * share;
    });
    for_each_block([&](int64_t c, double rows, double mean, double sum, double squares) {
      const double shift = mean - means[c];
      variances[c] += (squares + shift * (2 * sum + rows * shift)) * share;
    });
    float* const out = task.operand<float>(0) + task.index * 2 * channels;
    for (int64_t c = 0; c < channels; ++c) {
      out[c] = static_cast<float>(means[c]);
      out[channels + c] = static_cast<float>(1 / std::sqrt(std::max(variances[c], 0.0) + epsilon));
    }
  };
  return {"join_moments", pixels.shape[0], 4 * channels * kFloat,
          10 * pixels.shape[0] * blocks * channels, join};
}

}  // namespace tilecast
#endif

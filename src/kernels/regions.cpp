// Kernels on the boxes of a detector: pooling their contents, and suppressing overlapping ones.
#include "kernels/regions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "kernels/scalar_functions.h"
#include "layout/axes.h"

namespace tilecast {
namespace {

/// One axis of a region, cut into bins.
template <class T>
struct Bins {
  /// The two pixels around a sample, with their weights. Both are 0 outside of the image.
  struct Sample {
    std::array<int64_t, 2> at{};
    std::array<T, 2> weights{};
  };

  T start, bin;
  int64_t samples = 0, pixels;

  Bins(const RegionPooling& how, T first, T last, int64_t bins, int64_t size)
      : start(first), pixels(size) {
    constexpr T kMostSamples = 1 << 16;
    const T extent = how.blend == RegionBlend::largest_pixel ? last - first + 1 : last - first;
    bin = (how.least > 0 ? std::max(extent, static_cast<T>(how.least)) : extent) / bins;
    const T wanted = how.samples > 0 ? how.samples : std::ceil(bin);
    check(std::isfinite(bin) && wanted <= kMostSamples,
          "a region from {} to {} needs more than {} samples in a bin", first, last, kMostSamples);
    samples = static_cast<int64_t>(std::max<T>(wanted, 0));
  }

  Sample sample(int64_t index, int64_t number) const {
    const T place = start + index * bin + (number + T{0.5}) * bin / samples;
    if (place < -1 || place > pixels) return {};
    const T inside = std::clamp<T>(place, 0, pixels - 1);
    const int64_t low = std::min(static_cast<int64_t>(inside), pixels - 1);
    return {{low, std::min(low + 1, pixels - 1)}, {1 - (inside - low), inside - low}};
  }

  Range whole_pixels(int64_t index) const {
    const auto inside = [&](T at) {
      return static_cast<int64_t>(std::clamp<T>(start + at, 0, pixels));
    };
    return {inside(std::floor(index * bin)), inside(std::ceil((index + 1) * bin))};
  }
};

template <class T>
struct Pooler {
  RegionPooling how;
  Dims result, images;

  void operator()(const Task& task) const {
    const T* corners = task.operand<T>(2) + 4 * task.index;
    const int64_t number = task.operand<int64_t>(3)[task.index];
    if (number < 0 || number >= images[0]) throw_bad_index(number, images[0], 0);
    const T* image = task.operand<T>(1) + number * images[1] * images[2] * images[3];
    const Bins<T> down(how, corners[1], corners[3], result[1], images[1]);
    const Bins<T> across(how, corners[0], corners[2], result[2], images[2]);
    T* out = task.operand<T>(0) + task.index * result[1] * result[2] * result[3];
    for (int64_t row = 0; row < result[1]; ++row) {
      for (int64_t column = 0; column < result[2]; ++column, out += result[3]) {
        if (how.blend == RegionBlend::largest_pixel) {
          pool_pixels(out, image, down.whole_pixels(row), across.whole_pixels(column));
        } else {
          pool_samples(out, image, down, row, across, column);
        }
      }
    }
  }

  void start(T* out, bool largest) const {
    std::fill_n(out, result[3], largest ? -std::numeric_limits<T>::infinity() : 0);
  }

  void blend(T* out, const T* image, int64_t y, int64_t x, T weight) const {
    const int64_t channels = result[3];
    const T* pixel = image + (y * images[2] + x) * channels;
    if (how.blend != RegionBlend::average) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) out[c] = scalar::max(weight * pixel[c], out[c]);
      return;
    }
    if (weight == 0) return;
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) out[c] += weight * pixel[c];
  }

  void pool_pixels(T* out, const T* image, Range rows, Range columns) const {
    start(out, rows.size() > 0 && columns.size() > 0);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; ++x) blend(out, image, y, x, 1);
    }
  }

  void pool_samples(T* out, const T* image, const Bins<T>& down, int64_t row, const Bins<T>& across,
                    int64_t column) const {
    const bool averages = how.blend == RegionBlend::average;
    const int64_t samples = down.samples * across.samples;
    const T share = averages && samples > 0 ? T{1} / samples : 1;
    start(out, !averages && samples > 0);
    for (int64_t i = 0; i < down.samples; ++i) {
      const auto y = down.sample(row, i);
      // One sample stands for a whole row outside of the image.
      const int64_t width =
          y.weights[0] != 0 ? across.samples : std::min<int64_t>(across.samples, 1);
      for (int64_t j = 0; j < width; ++j) {
        const auto x = across.sample(column, j);
        for (int corner = 0; corner < 4; ++corner) {
          blend(out, image, y.at[corner / 2], x.at[corner % 2],
                y.weights[corner / 2] * x.weights[corner % 2] * share);
        }
      }
    }
  }
};

/// The boxes that are kept, coordinate by coordinate.
struct KeptBoxes {
  float* rows;  ///< The four coordinates, and then the areas.
  int64_t stride;
  int64_t size = 0;

  static float area_of(const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); }

  void add(const float* box) {
    for (int i = 0; i < 4; ++i) rows[i * stride + size] = box[i];
    rows[4 * stride + size++] = area_of(box);
  }

  bool suppress(const float* box, float most_overlap) const {
    constexpr int64_t kChunk = 64;
    const auto least = [](float a, float b) { return a < b ? a : b; };
    const auto most = [](float a, float b) { return a > b ? a : b; };
    const std::array own{box[0], box[1], box[2], box[3], area_of(box)};
    int found = 0;
    for (int64_t first = 0; first < size && found == 0; first += kChunk) {
      const int64_t last = std::min(first + kChunk, size);
#pragma omp simd reduction(| : found)
      for (int64_t i = first; i < last; ++i) {
        const float height = least(rows[2 * stride + i], own[2]) - most(rows[i], own[0]);
        const float width = least(rows[3 * stride + i], own[3]) - most(rows[stride + i], own[1]);
        const float shared = height * width;
        found |= int{height > 0} & int{width > 0} &
                 int{shared / (rows[4 * stride + i] + own[4] - shared) > most_overlap};
      }
    }
    return found != 0;
  }
};

struct Candidate {
  float score;
  std::int32_t box;

  /// Of equal scores, the first box goes first.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && box > other.box);
  }
};

void suppress_class(const Task& task, int64_t classes, int64_t boxes, int64_t most) {
  const float* scores = task.operand<float>(2) + task.index * boxes;
  const float least_score = *task.operand<float>(4);
  auto* const first = reinterpret_cast<Candidate*>(task.scratch);
  Candidate* last = first;
  for (std::int32_t box = 0; box < boxes; ++box) {
    if (!(scores[box] <= least_score) && !std::isnan(scores[box])) *last++ = {scores[box], box};
  }
  std::make_heap(first, last);
  KeptBoxes kept{reinterpret_cast<float*>(first + boxes), most};
  int64_t* const out = task.operand<int64_t>(0) + task.index * most;
  while (last != first && kept.size < most) {
    std::pop_heap(first, last--);
    const float* box = task.operand<float>(1) + (task.index / classes * boxes + last->box) * 4;
    if (kept.suppress(box, *task.operand<float>(3))) continue;
    out[kept.size] = last->box;
    kept.add(box);
  }
  std::fill(out + kept.size, out + most, -1);
}

}  // namespace

Kernel region_pool_kernel(DType dtype, const RegionPooling& how, const Dims& result,
                          const Dims& images) {
  Kernel kernel{.name = "region_pool", .tasks = result[0]};
  if (dtype == DType::float32) {
    kernel.run = Pooler<float>{how, result, images};
  } else {
    kernel.run = Pooler<double>{how, result, images};
  }
  return kernel;
}

Kernel suppression_kernel(const Dims& scores, int64_t most) {
  check_supported(scores[2] <= std::numeric_limits<std::int32_t>::max(), "{} boxes are too many",
                  scores[2]);
  return {
      .name = "suppress",
      .tasks = scores[0] * scores[1],
      .scratch_bytes = scores[2] * int64_t{sizeof(Candidate)} + 5 * most * int64_t{sizeof(float)},
      .run = [classes = scores[1], boxes = scores[2], most](const Task& task) {
        suppress_class(task, classes, boxes, most);
      }};
}

}  // namespace tilecast

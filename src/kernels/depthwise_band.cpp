// Some rows of a depthwise convolution, vectorised over channels.
#include "kernels/depthwise_band.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise_band.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"
#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// So many sums leave room for the widest row of weights in 16 registers.
constexpr int kPixels = 7;
using Run = std::array<F, kPixels>;

alignas(64) constexpr std::array<float, kLanes> kZeros{};

/// Neighbouring square windows, with their sums in registers. If `kFull`, all kPixels of them
/// exist and no more than half of one lies in the padding.
template <int kSide, int kStep, bool kFull, class Place>
class Windows {
 public:
  /// Goes down the band, so that the rows that its lines share are still in L1.
  static HWY_NOINLINE void run(const DepthwiseBand& band, int64_t x, Place place) {
    const Tile& tile = band.tile;
    const int64_t left = band.left + x * kStep;
    const auto before = [](int64_t column) {
      return (1U << std::clamp<int64_t>(column, 0, kSpan)) - 1;
    };
    const unsigned inside = before(band.width - left) & ~before(-left);
    const float* filters = tile.b + place.at / kPanel * tile.panel_stride + place.at % kPanel;
    const float* image = band.image + place.at;
    Place here = place;
    here.at = 0;
    const F bias = band.bias != nullptr ? place.load(band.bias) : splat(0);
    for (int64_t line = 0; line < band.lines; ++line) {
      Run sums;
      sums.fill(bias);
      const int64_t top = band.top + line * band.row_step;
#pragma GCC unroll 1
      for (int row = 0; row < kSide; ++row) {
        const int64_t y = top + row;
        const bool real = static_cast<std::uint64_t>(y) < static_cast<std::uint64_t>(band.height);
        const float* pixels =
            real ? image + (y * band.row_stride + left * band.pixel_stride) : kZeros.data();
        add_row(sums, filters + row * kSide * kPanel, here, pixels, real ? band.pixel_stride : 0,
                inside);
      }
      emit(sums, tile, place, line * band.line_pixels + x, kFull ? kPixels : band.line_pixels - x);
    }
  }

 private:
  static constexpr int kSpan = (kPixels - 1) * kStep + kSide;

  static HWY_INLINE void add_row(Run& sums, const float* taps, Place place, const float* pixels,
                                 int64_t stride, unsigned inside) {
    std::array<F, kSide> weights;
    TC_UNROLL
    for (int tap = 0; tap < kSide; ++tap) weights[tap] = load(taps + tap * kPanel);
    TC_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      if (i % 2 == 0 && i > 0) {
        pixels += 2 * stride;
        asm("" : "+r"(pixels));  // Keeps GCC from holding every multiple of the stride.
      }
      const bool sure = kFull && kSide / 2 <= i && i < kSpan - kSide / 2;
      const F pixel =
          place.load(sure || (inside >> i & 1) != 0 ? pixels + i % 2 * stride : kZeros.data());
      TC_UNROLL
      for (int tap = i % kStep; tap < kSide; tap += kStep) {
        const int window = (i - tap) / kStep;
        if (tap <= i && window < kPixels) {
          sums[window] = hn::MulAdd(pixel, weights[tap], sums[window]);
        }
      }
    }
  }

  static HWY_INLINE void emit(Run& sums, const Tile& tile, Place place, int64_t first,
                              int64_t pixels) {
    for (const auto [data, stride] : tile.addends) {
      if (data == nullptr) break;
      TC_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        if (i < pixels) sums[i] = sums[i] + place.load(data + (first + i) * stride);
      }
    }
    if (tile.clamps) {
      TC_UNROLL
      for (F& sum : sums) sum = clamp(sum, tile);
    }
    const int64_t stride = tile.c_stride;
    float* out = tile.c + first * stride;
    TC_UNROLL
    for (int i = 0; i < kPixels; ++i, out += stride) {
      if (i < pixels) place.store(sums[i], out);
    }
  }
};

template <int kSide, int kStep>
void run_band(const DepthwiseBand& band) {
  const int64_t right = band.left + (band.line_pixels - 1) * kStep + kSide - band.width;
  const bool full = band.line_pixels >= kPixels && std::max(-band.left, right) <= kSide / 2;
  for (int64_t x = 0; x < band.line_pixels; x += kPixels) {
    // The last run of a line overlaps its neighbour.
    const int64_t start = full ? std::min(x, band.line_pixels - kPixels) : x;
    for_each_place(band.tile.columns, [&]<class Place>(Place place) HWY_ATTR {
      if constexpr (std::is_same_v<Place, Partial>) {
        Windows<kSide, kStep, false, Partial>::run(band, x, place);
      } else if (full) {
        Windows<kSide, kStep, true, Whole>::run(band, start, place);
      } else {
        Windows<kSide, kStep, false, Whole>::run(band, x, place);
      }
    });
  }
}

DepthwiseFunction depthwise_function(int64_t side, int64_t step) {
  if (step == 1 && side == 3) return run_band<3, 1>;
  if (step == 2 && side == 3) return run_band<3, 2>;
  if (step == 1 && side == 5) return run_band<5, 1>;
  if (step == 2 && side == 5) return run_band<5, 2>;
  if (step == 1 && side == 7) return run_band<7, 1>;
  return nullptr;
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

DepthwiseFunction depthwise_function(int64_t side, int64_t step) {
  return TC_DISPATCH(depthwise_function)(side, step);
}

}  // namespace tilecast
#endif

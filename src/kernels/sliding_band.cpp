// Some rows of a convolution with few channels to a result, vectorised over the result's channels.
#include "kernels/sliding_band.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sliding_band.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"
#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// So many sums leave room for the widest row of weights in 16 registers.
constexpr int kPixels = 7;

alignas(64) constexpr std::array<float, kLanes> kZeros{};

// The three ways in which the vectors of a result, from `channel` on, read a pixel. Each takes
// `depth()` turns, between which `advance` gives the distance in the image.

/// Each lane reads its own channel.
struct Own {
  static constexpr int kVectors = 1;
  int64_t first;

  HWY_INLINE Own(const SlidingBand& /*band*/, int64_t channel) : first(channel) {}
  static constexpr int64_t depth() { return 1; }
  static constexpr int64_t advance() { return 0; }
  static HWY_INLINE F read(const float* pixel, auto place) { return place.load(pixel); }
};

/// All lanes belong to one group, and read one of its channels at a time.
template <int kCount>
struct Shared {
  static constexpr int kVectors = kCount;
  int64_t first, inputs, stride;

  HWY_INLINE Shared(const SlidingBand& band, int64_t channel)
      : first(channel / band.group.outputs * band.group.inputs),
        inputs(band.group.inputs),
        stride(band.channel_stride) {}
  HWY_INLINE int64_t depth() const { return inputs; }
  HWY_INLINE int64_t advance() const { return stride; }
  static HWY_INLINE F read(const float* pixel, auto /*place*/) { return splat(*pixel); }
};

/// The lanes hold several groups, with as many inputs as outputs. Each reads one of its channels
/// at a time.
struct Spread {
  static constexpr int kVectors = 1;
  int64_t first, inputs;
  hn::Vec<IntTag> lanes;

  HWY_INLINE Spread(const SlidingBand& band, int64_t channel)
      : first(channel),
        inputs(band.group.inputs),
        lanes(hn::And(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<int>(-inputs)))) {}
  HWY_INLINE int64_t depth() const { return inputs; }
  HWY_INLINE int64_t advance() {
    lanes = lanes + hn::Set(kInts, 1);
    return 0;
  }
  HWY_INLINE F read(const float* pixel, auto place) const {
    return hn::TableLookupLanes(place.load(pixel), hn::IndicesFromVec(kFloats, lanes));
  }
};

/// Neighbouring windows that are kSide wide, with their sums in registers. If `kFull`, all kPixels
/// of them exist and no more than half of one lies in the padding.
template <class Reader, int kSide, int kStep, bool kFull, class Place>
class Windows {
 public:
  /// Goes down the band, so that the rows that its lines share are still in L1.
  static HWY_NOINLINE void run(const SlidingBand& band, int64_t x, Place place) {
    const Tile& tile = band.tile;
    const int64_t left = band.left + x * kStep;
    const auto before = [](int64_t column) {
      return (1U << std::clamp<int64_t>(column, 0, kSpan)) - 1;
    };
    const unsigned inside = before(band.width - left) & ~before(-left);
    std::array<const float*, kVectors> filters;
    std::array<F, kVectors> biases;
    TC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = place.at + v * kLanes;
      filters[v] = tile.b + at / kPanel * tile.panel_stride + at % kPanel;
      biases[v] = band.bias != nullptr ? place.load(band.bias + v * kLanes) : splat(0);
    }
    const Reader start(band, band.first_channel + place.at);
    const float* image = band.image + start.first * band.channel_stride;
    Place here = place;
    here.at = 0;
    for (int64_t line = 0; line < band.lines; ++line) {
      Run sums;
      for_each_index(sums, [&](F& sum, int /*i*/, int v) TC_LAMBDA { sum = biases[v]; });
      const int64_t top = band.top + line * band.row_step;
#pragma GCC unroll 1
      for (int64_t row = 0; row < band.window_rows; ++row) {
        const int64_t y = top + row;
        const bool real = static_cast<std::uint64_t>(y) < static_cast<std::uint64_t>(band.height);
        const float* pixels =
            real ? image + (y * band.row_stride + left * band.pixel_stride) : kZeros.data();
        const int64_t stride = real ? band.pixel_stride : 0;
        Reader reader = start;
#pragma GCC unroll 1
        for (int64_t turn = 0; turn < reader.depth(); ++turn) {
          add_row(sums, filters, (turn * band.window_rows + row) * kSide * kPanel, reader, here,
                  pixels, stride, inside);
          pixels += reader.advance() * real;
        }
      }
      emit(sums, tile, place, line * band.line_pixels + x, kFull ? kPixels : band.line_pixels - x);
    }
  }

 private:
  static constexpr int kSpan = (kPixels - 1) * kStep + kSide;
  static constexpr int kVectors = Reader::kVectors;
  using Run = std::array<std::array<F, kVectors>, kPixels>;

  static HWY_INLINE void add_row(Run& sums, const std::array<const float*, kVectors>& filters,
                                 int64_t first_tap, const Reader& reader, Place place,
                                 const float* pixels, int64_t stride, unsigned inside) {
    std::array<std::array<F, kVectors>, kSide> weights;
    for_each_index(weights, [&](F& weight, int tap, int v) TC_LAMBDA {
      weight = load(filters[v] + first_tap + tap * kPanel);
    });
    TC_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      if (i % 2 == 0 && i > 0) {
        pixels += 2 * stride;
        asm("" : "+r"(pixels));  // Keeps GCC from holding every multiple of the stride.
      }
      const bool sure = kFull && kSide / 2 <= i && i < kSpan - kSide / 2;
      const F pixel = reader.read(
          sure || (inside >> i & 1) != 0 ? pixels + i % 2 * stride : kZeros.data(), place);
      TC_UNROLL
      for (int tap = i % kStep; tap < kSide; tap += kStep) {
        const int window = (i - tap) / kStep;
        if (tap > i || window >= kPixels) continue;
        TC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[window][v] = hn::MulAdd(pixel, weights[tap][v], sums[window][v]);
        }
      }
    }
  }

  static HWY_INLINE void emit(Run& sums, const Tile& tile, Place place, int64_t first,
                              int64_t pixels) {
    for (const auto [data, stride] : tile.addends) {
      if (data == nullptr) break;
      for_each_index(sums, [&](F& sum, int i, int v) TC_LAMBDA {
        if (i < pixels) sum = sum + place.load(data + (first + i) * stride + v * kLanes);
      });
    }
    if (tile.clamps) {
      for_each_index(sums, [&](F& sum, int /*i*/, int /*v*/) TC_LAMBDA { sum = clamp(sum, tile); });
    }
    const int64_t stride = tile.c_stride;
    float* out = tile.c + first * stride;
    TC_UNROLL
    for (int i = 0; i < kPixels; ++i, out += stride) {
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (i < pixels) place.store(sums[i][v], out + v * kLanes);
      }
    }
  }
};

template <class Reader, int kSide, int kStep>
void run_band(const SlidingBand& band) {
  constexpr int64_t kWidth = Reader::kVectors * kLanes;
  const int64_t right = band.left + (band.line_pixels - 1) * kStep + kSide - band.width;
  const bool full = band.line_pixels >= kPixels && std::max(-band.left, right) <= kSide / 2;
  for (int64_t x = 0; x < band.line_pixels; x += kPixels) {
    // The last run of a line overlaps its neighbour.
    const int64_t start = full ? std::min(x, band.line_pixels - kPixels) : x;
    int64_t at = 0;
    for (; at + kWidth <= band.tile.columns; at += kWidth) {
      full ? Windows<Reader, kSide, kStep, true, Whole>::run(band, start, {at})
           : Windows<Reader, kSide, kStep, false, Whole>::run(band, x, {at});
    }
    // Where all lanes share a channel, a group is whole vectors.
    if constexpr (kLanes > 1 && (std::same_as<Reader, Own> || std::same_as<Reader, Spread>)) {
      if (at == band.tile.columns) continue;
      Windows<Reader, kSide, kStep, false, Partial>::run(band, x, {at, band.tile.columns - at});
    }
  }
}

template <class Reader, int kSide>
SlidingFunction of_step(int64_t step) {
  return step == 1 ? run_band<Reader, kSide, 1> : step == 2 ? run_band<Reader, kSide, 2> : nullptr;
}

SlidingFunction sliding_function(int64_t side, int64_t step, Group group) {
  if (group.is_depthwise()) {
    switch (side) {
      case 1: return of_step<Own, 1>(step);
      case 3: return of_step<Own, 3>(step);
      case 5: return of_step<Own, 5>(step);
      case 7: return of_step<Own, 7>(step);
      default: return nullptr;
    }
  }
  // With narrower vectors, the matrix engine is as fast from one panel on.
  if constexpr (kLanes == kPanel) {
    if (group.outputs % (2 * kLanes) == 0) {
      if (step == 2 && side == 7) return run_band<Shared<2>, 7, 2>;
      if (side == 3) return of_step<Shared<2>, 3>(step);
    }
  }
  if constexpr (kLanes > 1) {
    if (side != 3 || (kLanes < kPanel && group.outputs >= kPanel)) return nullptr;
    if (group.outputs % kLanes == 0) return of_step<Shared<1>, 3>(step);
    if (group.inputs == group.outputs && kLanes % group.inputs == 0) {
      return of_step<Spread, 3>(step);
    }
  }
  return nullptr;
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

SlidingFunction sliding_function(int64_t side, int64_t step, Group group) {
  return TC_DISPATCH(sliding_function)(side, step, group);
}

}  // namespace tilecast
#endif

// The matrix microkernel: a few rows of a product, held in registers from start to finish.
#include "kernels/microkernel.h"

#include <algorithm>
#include <limits>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

struct Floats : FloatWords {
  static constexpr int64_t kRowWords = kPanel;
  static constexpr bool kEveryWidth = true;

  static HWY_INLINE F weights(const float* row, int64_t lane, int /*part*/) {
    return load(row + lane);
  }
};

template <Combine kCombine, int kRows, int kPanels, bool kRagged>
HWY_INLINE void add_channelwise(Sums<kRows, kPanels>& sums, const Tile& tile, int64_t column) {
  constexpr int kVectors = kPanels * kPanelVectors;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const auto a = tap_rows<kRows>(tile, tap, column);
    TC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t lanes = std::clamp<int64_t>(tile.columns - column - v * kLanes, 0, kLanes);
      F weights = splat(0);
      if constexpr (kCombine == Combine::depthwise) {
        const float* b = tile.b + column / kPanel * tile.panel_stride + tap * kPanel;
        weights = load_weights(b, tile.panel_stride, v);
      }
      TC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const F x = kRagged ? load_first(a[r] + v * kLanes, lanes) : load(a[r] + v * kLanes);
        sums[r][v] = kCombine == Combine::depthwise ? hn::MulAdd(x, weights, sums[r][v])
                                                    : element::maximum(sums[r][v], x);
      }
    }
  }
}

template <Combine kCombine, int kRows, int kPanels, bool kRagged = false>
HWY_NOINLINE void run_panels(const Tile& tile, int64_t column) {
  Sums<kRows, kPanels> sums;
  fill(sums, splat(kCombine == Combine::maximum ? -std::numeric_limits<float>::infinity() : 0));
  add_channelwise<kCombine, kRows, kPanels, kRagged>(sums, tile, column);
  finish<kCombine>(sums, tile, {0, column});
}

/// Unlike B's panels, the rows of A that these forms read are not padded.
template <Combine kCombine>
void run_channelwise(const Tile& tile) {
  with_rows(tile, [&]<int kRows>() TC_LAMBDA {
    constexpr int kPanels = std::min(panels_for(kRows), 2);
    int64_t column = 0;
    for (; column + kPanels * kPanel <= tile.columns; column += kPanels * kPanel) {
      run_panels<kCombine, kRows, kPanels>(tile, column);
    }
    for (; column < tile.columns; column += kPanel)
      run_panels<kCombine, kRows, 1, true>(tile, column);
  });
}

Microkernel microkernel(Combine combine) {
  switch (combine) {
    case Combine::dot: return &Dots<Floats>::run;
    case Combine::depthwise: return &run_channelwise<Combine::depthwise>;
    case Combine::maximum: break;
  }
  return &run_channelwise<Combine::maximum>;
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Microkernel microkernel(Combine combine) { return TC_DISPATCH(microkernel)(combine); }

}  // namespace tilecast
#endif

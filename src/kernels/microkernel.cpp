// The matrix microkernel: a few rows of a product, held in registers from start to finish.
#include "kernels/microkernel.h"

#include <algorithm>
#include <limits>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

template <int kRows, int kPanels>
HWY_INLINE void add_dot(Sums<kRows, kPanels>& sums, const Tile& tile, int64_t column) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const int64_t panel_stride = tile.panel_stride;
  const int64_t a_stride = tile.a_stride;
  const int64_t ahead_step = tile.ahead_step;
  const float* b = tile.b + column / kPanel * panel_stride;
  const float* ahead = tile.ahead + column / kPanel * panel_stride;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const auto a = tap_rows<kRows>(tile, tap, 0);
    const float* const end = b + tile.depth * kPanel;
    for (int64_t k = 0; b != end; b += kPanel, k += a_stride, ahead += ahead_step) {
      std::array<F, kVectors> weights;
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = load_weights(b, panel_stride, v);
      TC_UNROLL
      for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + p * panel_stride, 0, 2);
      TC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const F x = splat(a[r][k]);
        TC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
        }
      }
    }
  }
}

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
  if constexpr (kCombine == Combine::dot) {
    add_dot<kRows, kPanels>(sums, tile, column);
  } else {
    add_channelwise<kCombine, kRows, kPanels, kRagged>(sums, tile, column);
  }
  finish<kCombine>(sums, tile, column);
}

/// Covers the columns from `column` on with tiles of kPanels, and what is left with narrower ones.
template <Combine kCombine, int kRows, int kPanels>
HWY_INLINE void run_columns(const Tile& tile, int64_t column) {
  // B's last panel is padded, but the rows of A that the channelwise forms read are not.
  const int64_t end = kCombine == Combine::dot ? round_up(tile.columns, kPanel) : tile.columns;
  for (; column + kPanels * kPanel <= end; column += kPanels * kPanel) {
    run_panels<kCombine, kRows, kPanels>(tile, column);
  }
  if (column == end) return;
  if constexpr (kPanels > 1) {
    run_columns<kCombine, kRows, kPanels - 1>(tile, column);
  } else if constexpr (kCombine != Combine::dot) {
    run_panels<kCombine, kRows, 1, true>(tile, column);
  }
}

template <Combine kCombine, int kRows = kTileRows>
void run_tile(const Tile& tile) {
  if constexpr (kRows > 1) {
    if (tile.rows < kRows) {
      run_tile<kCombine, kRows - 1>(tile);
      return;
    }
  }
  // Only the dot product has a long enough chain per sum to need the widest tile.
  run_columns<kCombine, kRows, std::min(panels_for(kRows), kCombine == Combine::dot ? 4 : 2)>(tile,
                                                                                              0);
}

Microkernel microkernel(Combine combine) {
  switch (combine) {
    case Combine::dot: return &run_tile<Combine::dot>;
    case Combine::depthwise: return &run_tile<Combine::depthwise>;
    case Combine::maximum: break;
  }
  return &run_tile<Combine::maximum>;
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Microkernel microkernel(Combine combine) { return TC_DISPATCH(microkernel)(combine); }

}  // namespace tilecast
#endif

// The loop of a dot-product microkernel for one SIMD target, for operands of any 32-bit words.
#if defined(TILECAST_KERNELS_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_DOTS_INL_H
#undef TILECAST_KERNELS_DOTS_INL_H
#else
#define TILECAST_KERNELS_DOTS_INL_H
#endif

#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

/// A microkernel, given `Words`, which has
///   Sum                        the vector type of the sums, and of both factors
///   kRowWords                  the size of a panel's row
///   kParts                     in how many steps a word is multiplied
///   weights(row, lane, part)   that part of a vector of B
///   value(word, part)          that part of a word of A, in every lane
///   add(sum, value, weights)
///   store(sums, tile, column)
template <class Words>
class Dots {
 public:
  template <int kRows = kTileRows>
  static void run(const Tile& tile) {
    if constexpr (kRows > 1) {
      if (tile.rows < kRows) {
        run<kRows - 1>(tile);
        return;
      }
    }
    constexpr int kSpare = Words::kParts > 1 ? 1 : 0;  // Registers for the parts.
    run_columns<kRows, std::bit_floor(unsigned{panels_for(kRows + kSpare)})>(tile, 0);
  }

 private:
  using Sum = Words::Sum;

  template <int kRows, int kPanels>
  static HWY_INLINE void run_columns(const Tile& tile, int64_t column) {
    for (; column + (kPanels - 1) * kPanel < tile.columns; column += kPanels * kPanel) {
      run_panels<kRows, kPanels>(tile, column);
    }
    if constexpr (kPanels > 1) run_columns<kRows, kPanels / 2>(tile, column);
  }

  template <int kRows, int kPanels>
  static HWY_NOINLINE void run_panels(const Tile& tile, int64_t column) {
    constexpr int kVectors = kPanels * kPanelVectors;
    std::array<std::array<Sum, kVectors>, kRows> sums;
    TC_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = hn::Zero(hn::DFromV<Sum>());
    }
    const int64_t panel_stride = tile.panel_stride;
    const int64_t a_stride = tile.a_stride;
    const int64_t ahead_step = tile.ahead_step;
    const float* b = tile.b + column / kPanel * panel_stride;
    const float* ahead = tile.ahead + column / kPanel * panel_stride;
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const auto a = tap_rows<kRows>(tile, tap, 0);
      const float* const end = b + tile.depth * Words::kRowWords;
      for (int64_t k = 0; b != end; b += Words::kRowWords, k += a_stride, ahead += ahead_step) {
        TC_UNROLL
        for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + p * panel_stride, 0, 2);
        TC_UNROLL
        for (int part = 0; part < Words::kParts; ++part) {
          add_row(sums, a, k, b, panel_stride, part);
        }
      }
    }
    Words::store(sums, tile, column);
  }

  template <std::size_t kRows, std::size_t kVectors>
  static HWY_INLINE void add_row(std::array<std::array<Sum, kVectors>, kRows>& sums,
                                 const std::array<const float*, kRows>& a, int64_t k,
                                 const float* b, int64_t panel_stride, int part) {
    std::array<Sum, kVectors> weights;
    TC_UNROLL
    for (int v = 0; v < int{kVectors}; ++v) {
      weights[v] =
          Words::weights(b + v / kPanelVectors * panel_stride, v % kPanelVectors * kLanes, part);
    }
    TC_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      const Sum value = Words::value(a[r] + k, part);
      TC_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) {
        sums[r][v] = Words::add(sums[r][v], value, weights[v]);
      }
    }
  }
};

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

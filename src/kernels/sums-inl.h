// A microkernel's registers for one SIMD target: their shape, their operands and their way out.
#if defined(TILECAST_KERNELS_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_SUMS_INL_H
#undef TILECAST_KERNELS_SUMS_INL_H
#else
#define TILECAST_KERNELS_SUMS_INL_H
#endif

#include "kernels/microkernel.h"
#include "kernels/simd-inl.h"

// An array stays in registers only if every loop over it is unrolled. With one lane it cannot fit
// anyway, and rolled loops are left for the compiler to vectorise.
#undef TC_UNROLL
#if HWY_TARGET == HWY_SCALAR
#define TC_UNROLL
#else
#define TC_UNROLL _Pragma("GCC unroll 32")
#endif

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kPanel / kLanes;
/// Three quarters of the vector registers. The rest hold a row of B and an element of A.
inline constexpr int kSumRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM ? 24 : 12;

/// Few rows leave registers for more panels, which keeps enough independent sums in flight.
constexpr int panels_for(int rows) {
  return std::clamp<int>(kSumRegisters / (rows * kPanelVectors), 1, kTileColumns / kPanel);
}

template <int kRows, int kPanels>
using Sums = std::array<std::array<F, std::size_t{kPanels} * kPanelVectors>, kRows>;

template <std::size_t kRows, std::size_t kVectors>
TC_INLINE void fill(std::array<std::array<F, kVectors>, kRows>& sums, F value) {
  TC_UNROLL
  for (std::size_t r = 0; r < kRows; ++r) {
    TC_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) sums[r][v] = value;
  }
}

template <int kRows>
TC_INLINE std::array<const float*, kRows> tap_rows(const Tile& tile, int64_t tap, int64_t column) {
  std::array<const float*, kRows> rows;
  const float* const* starts = tile.a + tap * tile.a_tap_step;
  TC_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = starts[r] + tile.tap_offsets[tap] + column;
  return rows;
}

/// Vector `v` of a row of B that runs across panels.
TC_INLINE F load_weights(const float* b, int64_t panel_stride, int v) {
  return load(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
}

template <Combine kCombine>
TC_INLINE F merge(F a, F b) {
  return kCombine == Combine::maximum ? element::maximum(a, b) : a + b;
}

TC_INLINE F clamp(F x, const Tile& tile) {
  return element::at_most(element::at_least(x, splat(tile.low)), splat(tile.high));
}

/// `finish` for a tile that reaches past C's last column, from sums that were put in memory.
template <Combine kCombine>
HWY_NOINLINE void finish_ragged(const float* sums, const Tile& tile, int64_t column) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    for (int64_t at = column; at < tile.columns; at += kLanes) {
      const int64_t lanes = std::min(kLanes, tile.columns - at);
      F x = load(sums + r * kTileColumns + at - column);
      for (const Addend& addend : tile.addends) {
        if (addend.data == nullptr) break;
        x = merge<kCombine>(x, load_first(addend.data + r * addend.row_stride + at, lanes));
      }
      store_first(tile.clamps ? clamp(x, tile) : x, tile.c + r * tile.c_stride + at, lanes);
    }
  }
}

template <std::size_t kRows, std::size_t kVectors>
TC_INLINE void store_sums(const std::array<std::array<F, kVectors>, kRows>& sums, float* to,
                          int64_t row_stride) {
  TC_UNROLL
  for (std::size_t r = 0; r < kRows; ++r, to += row_stride) {
    TC_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) store(sums[r][v], to + v * kLanes);
  }
}

template <Combine kCombine, std::size_t kRows, std::size_t kVectors>
TC_INLINE void add(std::array<std::array<F, kVectors>, kRows>& sums, const Addend& addend,
                   int64_t column) {
  const float* row = addend.data + column;
  TC_UNROLL
  for (std::size_t r = 0; r < kRows; ++r, row += addend.row_stride) {
    TC_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      sums[r][v] = merge<kCombine>(sums[r][v], load(row + v * kLanes));
    }
  }
}

/// Adds the addends, clamps, and stores the sums from `column` on.
template <Combine kCombine, std::size_t kRows, std::size_t kVectors>
TC_INLINE void finish(std::array<std::array<F, kVectors>, kRows>& sums, const Tile& tile,
                      int64_t column) {
  if (column + static_cast<int64_t>(kVectors) * kLanes > tile.columns) {
    alignas(64) std::array<float, kRows * kTileColumns> spilled;
    store_sums(sums, spilled.data(), kTileColumns);
    finish_ragged<kCombine>(spilled.data(), tile, column);
    return;
  }
  if (tile.addends[0].data != nullptr) {
    add<kCombine>(sums, tile.addends[0], column);
    if (tile.addends[1].data != nullptr) add<kCombine>(sums, tile.addends[1], column);
  }
  if (tile.clamps) {
    TC_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      TC_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) sums[r][v] = clamp(sums[r][v], tile);
    }
  }
  store_sums(sums, tile.c + column, tile.c_stride);
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

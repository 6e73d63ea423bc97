// A microkernel's registers for one SIMD target: their shape, their operands and their way out.
#if defined(TILECAST_KERNELS_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_SUMS_INL_H
#undef TILECAST_KERNELS_SUMS_INL_H
#else
#define TILECAST_KERNELS_SUMS_INL_H
#endif

#include "base/cpu.h"
#include "kernels/microkernel.h"
#include "kernels/rows-inl.h"

// An array stays in registers only if every loop over it is unrolled. With one lane it cannot fit
// anyway, and rolled loops are left for the compiler to vectorise.
#undef TC_UNROLL
#if HWY_TARGET == HWY_SCALAR
#define TC_UNROLL
#else
#define TC_UNROLL _Pragma("GCC unroll 32")
#endif

#define TC_LAMBDA HWY_ATTR __attribute__((always_inline))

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

/// Calls `visit(sum, row, vector)`.
template <class Sum, std::size_t kRows, std::size_t kVectors>
TC_INLINE void for_each_index(std::array<std::array<Sum, kVectors>, kRows>& sums,
                              const auto& visit) {
  TC_UNROLL
  for (int r = 0; r < int{kRows}; ++r) {
    TC_UNROLL
    for (int v = 0; v < int{kVectors}; ++v) visit(sums[r][v], r, v);
  }
}

TC_INLINE void fill(auto& sums, auto value) {
  for_each_index(sums, [&](auto& sum, int /*r*/, int /*v*/) TC_LAMBDA { sum = value; });
}

/// A microkernel's place in B, and in what it prefetches.
struct Stream {
  const float* b;
  int64_t panel_stride;
  const float* ahead;
  int64_t ahead_step;

  template <int kPanels>
  HWY_INLINE void prefetch() {
    TC_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + p * panel_stride, 0, 2);
    ahead += ahead_step;
  }
};

/// Wide tiles need all general registers for their addresses. Left to itself, GCC keeps what does
/// not fit in vector registers, and moving it out takes the place of a multiply-add.
template <bool kWide, class T>
using InMemory = std::conditional_t<kWide, const volatile T, const T>;

/// A tile's way down the rows of B, with the prefetches that go with them.
template <int kRows, int kPanels, int64_t kRowWords = kPanel>
class Descent {
 public:
  HWY_INLINE Descent(const Tile& tile, int64_t column, int64_t repeat)
      : panel_stride_(tile.panel_stride),
        step_(std::min<int64_t>(kCacheLine, kPanels * tile.ahead_step * sizeof(float))) {
    const int64_t panel = static_cast<std::uint64_t>(tile.turn + repeat) % kPanels;
    ahead_ =
        reinterpret_cast<const char*>(tile.ahead + (column / kPanel + panel) * panel_stride_ +
                                      (repeat - panel) * tile.taps * tile.depth * tile.ahead_step);
  }

  /// Calls `add(b, k)` for so many `rows` from `b` on, where `k` moves on by `a_stride`.
  HWY_INLINE void take(const float*& b, int64_t rows, int64_t k, const auto& a_stride,
                       const auto& add) {
    const float* const end = b + rows * kRowWords;
    // With AVX2, counting for each row takes more instructions than Intel's cores can issue.
    if constexpr (HWY_TARGET == HWY_AVX2 && kPanels == 1 && kRows >= kTileRows - 1) {
      const float* const last = b + (a_stride == 1 ? rows & -4 : 0) * kRowWords;
      for (; b != last; b += 4 * kRowWords, k += 4, ahead_ += 4 * step_) {
        asm("" : "+r"(k));
        TC_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (i % 2 == 0) __builtin_prefetch(ahead_ + i * step_, 0, 2);
          add(b + i * kRowWords, k + i);
        }
      }
    }
    for (; b != end; b += kRowWords, k += a_stride, ahead_ += step_) {
      asm("" : "+r"(k));  // One index for all rows, which GCC would turn into a pointer each.
      // One of these for each panel would compete with B itself for the way to L2.
      __builtin_prefetch(ahead_, 0, 2);
      stagger(b);
      add(b, k);
    }
  }

 private:
  /// Panels often lie a multiple of 4 KiB apart, and Intel's L2 is slow to give such lines at once.
  /// So each panel is fetched at a distance of its own, by the registers that address it anyway.
  HWY_INLINE void stagger([[maybe_unused]] const float* b) const {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kPanels > 1) asm("prefetcht0 128(%0,%1,4)" : : "r"(b), "r"(panel_stride_));
    if constexpr (kPanels > 2) asm("prefetcht0 192(%0,%1,8)" : : "r"(b), "r"(panel_stride_));
    if constexpr (kPanels > 3) asm("prefetcht0 256(%0,%1)" : : "r"(b), "r"(12 * panel_stride_));
#endif
  }

  int64_t panel_stride_;
  InMemory<kPanels == 4, int64_t> step_;
  const char* ahead_;
};

template <int kRows>
TC_INLINE std::array<const float*, kRows> tap_rows(const Tile& tile, int64_t tap, int64_t offset) {
  std::array<const float*, kRows> rows;
  const float* const* starts = tile.a + tap * tile.a_tap_step;
  TC_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = starts[r] + tile.tap_offsets[tap] + offset;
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

/// Where a tile's sums go, counted from the first row and column of the call.
struct Spot {
  int64_t row;
  int64_t column;

  template <class T>
  HWY_INLINE T* in(T* matrix, int64_t row_stride) const {
    return matrix + row * row_stride + column;
  }
};

/// Has a tile's place in C, and its last addend, on their way while its sums are made.
template <int kRows, int kPanels>
TC_INLINE void prefetch_c(const Tile& tile, Spot spot) {
  if (!tile.fetches_c) return;
  const auto rows = [&](const float* matrix, int64_t stride) TC_LAMBDA {
    Stream stream{nullptr, kPanel, spot.in(matrix, stride), stride};
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) stream.prefetch<kPanels>();
  };
  rows(tile.c, tile.c_stride);
  const auto [data, stride] = tile.addends[tile.addends[1].data != nullptr ? 1 : 0];
  if (stride != 0 && data != tile.c) rows(data, stride);
}

/// `finish` for a tile that reaches past C's last column, from sums that were put in memory.
template <Combine kCombine>
HWY_NOINLINE void finish_ragged(const float* sums, const Tile& tile, Spot spot) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    const Spot row{spot.row + r, spot.column};
    for_each_place(tile.columns - spot.column, [&](auto place) HWY_ATTR {
      F x = place.load(sums + r * kTileColumns);
      for (const auto [data, stride] : tile.addends) {
        if (data == nullptr) break;
        x = merge<kCombine>(x, place.load(row.in(data, stride)));
      }
      place.store(tile.clamps ? clamp(x, tile) : x, row.in(tile.c, tile.c_stride));
    });
  }
}

/// Calls `visit(sum, place, row)` for each sum, where `row` moves on by `stride`. Only the last
/// vector of a row is at `last`.
template <std::size_t kRows, std::size_t kVectors>
TC_INLINE void for_each_sum(std::array<std::array<F, kVectors>, kRows>& sums, auto last, auto* row,
                            int64_t stride, const auto& visit) {
  TC_UNROLL
  for (std::size_t r = 0; r < kRows; ++r, row += stride) {
    TC_UNROLL
    for (int v = 0; v + 1 < int{kVectors}; ++v) visit(sums[r][v], Whole{v * kLanes}, row);
    visit(sums[r].back(), last, row);
  }
}

/// Adds the addends, clamps, and stores the sums.
template <Combine kCombine, std::size_t kRows, std::size_t kVectors>
TC_INLINE void finish(std::array<std::array<F, kVectors>, kRows>& sums, const Tile& tile,
                      Spot spot) {
  constexpr int64_t kLast = (int64_t{kVectors} - 1) * kLanes;
  const auto put = [](F sum, auto place, float* row) TC_LAMBDA { place.store(sum, row); };
  const int64_t lanes = std::min(tile.columns - spot.column - kLast, kLanes);
#if HWY_TARGET == HWY_AVX3
  const Partial last{kLast, lanes};
#else
  const Whole last{kLast};
  if (lanes < kLanes) {
    alignas(64) std::array<float, kRows * kTileColumns> spilled;
    for_each_sum(sums, last, spilled.data(), kTileColumns, put);
    finish_ragged<kCombine>(spilled.data(), tile, spot);
    return;
  }
#endif
  const auto add = [&](const Addend& addend) TC_LAMBDA {
    for_each_sum(sums, last, spot.in(addend.data, addend.row_stride), addend.row_stride,
                 [](F& sum, auto place, const float* row)
                     TC_LAMBDA { sum = merge<kCombine>(sum, place.load(row)); });
  };
  if (tile.addends[0].data != nullptr) {
    add(tile.addends[0]);
    if (tile.addends[1].data != nullptr) add(tile.addends[1]);
  }
  if (tile.clamps) {
    for_each_index(sums, [&](F& sum, int /*r*/, int /*v*/) TC_LAMBDA { sum = clamp(sum, tile); });
  }
  for_each_sum(sums, last, spot.in(tile.c, tile.c_stride), tile.c_stride, put);
}

/// Calls `run.operator()<width>(column)` to cover the panels with tiles of at most kPanels. Unless
/// `kEveryWidth`, the widths are powers of two.
template <int kPanels, bool kEveryWidth>
TC_INLINE void cover_columns(const Tile& tile, const auto& run, int64_t column = 0) {
  for (int64_t left = ceil_div(tile.columns - column, kPanel); left >= kPanels;
       left -= kPanels, column += kPanels * kPanel) {
    if (kEveryWidth && kPanels == 4 && (left == 5 || left == 6)) break;  // Narrow tiles are slow.
    run.template operator()<kPanels>(column);
  }
  if constexpr (kPanels > 1) {
    cover_columns<kEveryWidth ? kPanels - 1 : kPanels / 2, kEveryWidth>(tile, run, column);
  }
}

/// Calls `run.operator()<rows>()` with the tile's number of rows.
template <int kRows = kTileRows>
TC_INLINE void with_rows(const Tile& tile, const auto& run) {
  if constexpr (kRows > 1) {
    if (tile.rows < kRows) {
      with_rows<kRows - 1>(tile, run);
      return;
    }
  }
  run.template operator()<kRows>();
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

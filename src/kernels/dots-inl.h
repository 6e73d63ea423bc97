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
///   kEveryWidth                whether tiles of three panels are worth their code
///   kParts                     in how many steps a word is multiplied
///   weights(row, lane, part)   that part of a vector of B
///   value(word, part)          that part of a word of A, in every lane
///   add(sum, value, weights)
///   store(sums, tile, spot)
template <class Words>
class Dots {
 public:
  static void run(const Tile& tile) {
    with_rows(tile, [&]<int kRows>() TC_LAMBDA {
      constexpr int kSpare = Words::kParts > 1 ? 1 : 0;  // Registers for the parts.
      constexpr unsigned kMost = panels_for(kRows + kSpare);
      cover_columns<Words::kEveryWidth ? kMost : std::bit_floor(kMost), Words::kEveryWidth>(
          tile,
          [&]<int kPanels>(int64_t column) TC_LAMBDA { run_panels<kRows, kPanels>(tile, column); });
    });
  }

 private:
  using Sum = Words::Sum;

  template <int kRows, int kPanels>
  static HWY_NOINLINE void run_panels(const Tile& tile, int64_t column) {
    constexpr int kVectors = kPanels * kPanelVectors;
    const int64_t panel_stride = tile.panel_stride;
    InMemory<kPanels == 4, int64_t> a_stride = tile.a_stride;
    for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
      std::array<std::array<Sum, kVectors>, kRows> sums;
      fill(sums, hn::Zero(hn::DFromV<Sum>()));
      prefetch_c<kRows, kPanels>(tile, {repeat * kRows, column});
      const float* b = tile.b + column / kPanel * panel_stride;
      Descent<kRows, kPanels, Words::kRowWords> descent(tile, column, repeat);
      const float* const* starts = tile.a;
      for (int64_t tap = 0; tap < tile.taps; ++tap, starts += tile.a_tap_step) {
        std::array<const float*, kRows> a;
        TC_UNROLL
        for (int r = 0; r < kRows; ++r) a[r] = starts[r];
        descent.take(b, tile.depth, tile.tap_offsets[tap] + repeat * tile.a_advance, a_stride,
                     [&](const float* row, int64_t k) TC_LAMBDA {
                       TC_UNROLL
                       for (int part = 0; part < Words::kParts; ++part) {
                         add_row(sums, a, k, row, panel_stride, part);
                       }
                     });
      }
      Words::store(sums, tile, {repeat * kRows, column});
    }
  }

  /// The factor that takes fewer registers is held in them while the other passes by.
  template <std::size_t kRows, std::size_t kVectors>
  static HWY_INLINE void add_row(std::array<std::array<Sum, kVectors>, kRows>& sums,
                                 const std::array<const float*, kRows>& a, int64_t k,
                                 const float* b, int64_t panel_stride, int part) {
    const auto weights_at = [&](int v) TC_LAMBDA {
      return Words::weights(b + v / kPanelVectors * panel_stride, v % kPanelVectors * kLanes, part);
    };
    if constexpr (kRows < kVectors) {
      std::array<Sum, kRows> values;
      TC_UNROLL
      for (std::size_t r = 0; r < kRows; ++r) values[r] = Words::value(a[r] + k, part);
      TC_UNROLL
      for (int v = 0; v < int{kVectors}; ++v) {
        const Sum weights = weights_at(v);
        TC_UNROLL
        for (std::size_t r = 0; r < kRows; ++r) {
          sums[r][v] = Words::add(sums[r][v], values[r], weights);
        }
      }
    } else {
      std::array<Sum, kVectors> weights;
      TC_UNROLL
      for (int v = 0; v < int{kVectors}; ++v) weights[v] = weights_at(v);
      TC_UNROLL
      for (std::size_t r = 0; r < kRows; ++r) {
        const Sum value = Words::value(a[r] + k, part);
        TC_UNROLL
        for (std::size_t v = 0; v < kVectors; ++v) {
          sums[r][v] = Words::add(sums[r][v], value, weights[v]);
        }
      }
    }
  }
};

/// The part of `Words` that is the same for all weights that are multiplied as float32.
struct FloatWords {
  using Sum = F;
  static constexpr int kParts = 1;

  static HWY_INLINE F value(const float* word, int /*part*/) { return splat(*word); }
  static HWY_INLINE F add(F sum, F value, F weights) {
#if HWY_TARGET == HWY_AVX2
    // In an unrolled loop, GCC moves sums from register to register until one spills.
    asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(value.raw), "x"(weights.raw));
    return sum;
#else
    return hn::MulAdd(value, weights, sum);
#endif
  }
  static HWY_INLINE void store(auto& sums, const Tile& tile, Spot spot) {
    finish<Combine::dot>(sums, tile, spot);
  }
};

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

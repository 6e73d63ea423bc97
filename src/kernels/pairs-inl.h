// The steps that the microkernels of products in pairs share. Only AVX-512 has them.
#if defined(TILECAST_KERNELS_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_PAIRS_INL_H
#undef TILECAST_KERNELS_PAIRS_INL_H
#else
#define TILECAST_KERNELS_PAIRS_INL_H
#endif

#include "kernels/int16-inl.h"
#include "kernels/pairs.h"
#include "kernels/quantize.h"
#include "kernels/sums-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

using ShortTag = hn::Repartition<std::int16_t, FloatTag>;
inline constexpr ShortTag kShorts{};

/// The sign of the pair that starts at each word, or 0.
alignas(64) inline constexpr auto kPairSigns = [] {
  std::array<float, Survey::kMostDepth> signs{};
  for (std::size_t i = 0; i < signs.size(); i += 3) signs[i] = i % 2 == 0 ? 1 : -1;
  return signs;
}();

/// Calls `visit(block, words)` with the words of each block that hold values.
TC_INLINE void for_each_block(int64_t int16_depth, const auto& visit) {
  for (int64_t k = 0, block = 0; k < int16_depth; k += kQuantBlockWords, ++block) {
    visit(block, Range{k + 1, std::min(k + kQuantBlockWords, int16_depth)});
  }
}

/// Tracks whether int16 values stay within a bound.
class Extremes {
 public:
  HWY_INLINE Extremes() : low_(hn::Zero(kShorts)), high_(low_) {}
  HWY_INLINE void add(F words) {
    low_ = hn::Min(low_, hn::BitCast(kShorts, words));
    high_ = hn::Max(high_, hn::BitCast(kShorts, words));
  }
  HWY_INLINE bool within(std::int16_t bound) const {
    return hn::AllFalse(
        kShorts, hn::Or(high_ > hn::Set(kShorts, bound), low_ < hn::Neg(hn::Set(kShorts, bound))));
  }

 private:
  hn::Vec<ShortTag> low_, high_;
};

// Each kind of word has the two factors of a pair, from a word of A and a word of B.

struct PairedFloats {
  /// In the header of a staged row.
  static constexpr int64_t kCorrection = -kStagedHeader, kUnscale = kCorrection + 1;
  /// How many of the words are taken in threes.
  static constexpr int64_t paired(int64_t depth) { return depth / 6 * 6; }

  static HWY_INLINE F as_sum(F word) { return word; }
  static HWY_INLINE F first(F a, F b) { return a + b; }
  static HWY_INLINE F second(F a, F b) { return a + b; }
  static HWY_INLINE F add(F sum, F a, F b) { return hn::MulAdd(a, b, sum); }
};

struct NegatedFloats : PairedFloats {
  static HWY_INLINE F first(F a, F b) { return b - a; }
  static HWY_INLINE F second(F a, F b) { return a - b; }
};

struct PairedInt16 {
  static HWY_INLINE Ints as_sum(F word) { return hn::BitCast(kInts, word); }
  static HWY_INLINE F first(F a, F b) {
    return hn::BitCast(kFloats, hn::BitCast(kShorts, a) + hn::BitCast(kShorts, b));
  }
  static HWY_INLINE F second(F a, F b) { return first(a, b); }
  static HWY_INLINE Ints add(Ints sum, F a, F b) { return add_int16_products(sum, a, b); }
};

/// Keeps a value in a register, where GCC would load it anew for each use.
TC_INLINE F held(F x) {
  asm("" : "+v"(x.raw));
  return x;
}

template <class Words, std::size_t kRows>
TC_INLINE void start_from_corrections(auto& sums, const std::array<const float*, kRows>& a,
                                      int64_t k, const float* columns, int64_t panel_stride) {
  for_each_index(sums, [&](auto& sum, int r, int v) TC_LAMBDA {
    sum = Words::as_sum(splat(a[r][k])) + Words::as_sum(load_weights(columns, panel_stride, v));
  });
}

/// Adds a pair and the plain word after it.
template <class Words, class Sum, std::size_t kRows, std::size_t kVectors>
TC_INLINE void add_triple(std::array<std::array<Sum, kVectors>, kRows>& sums,
                          const std::array<const float*, kRows>& a, int64_t k, Stream& stream) {
  std::array<std::array<F, kVectors>, 3> b;
  for_each_index(b, [&](F& weights, int row, int v) TC_LAMBDA {
    weights = held(load_weights(stream.b + row * kPanel, stream.panel_stride, v));
  });
  stream.b += 3 * kPanel;
  stream.prefetch<kVectors>();
  TC_UNROLL
  for (std::size_t r = 0; r < kRows; ++r) {
    const F a0 = held(splat(a[r][k]));
    const F a1 = held(splat(a[r][k + 1]));
    TC_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      sums[r][v] = Words::add(sums[r][v], Words::first(a0, b[1][v]), Words::second(a1, b[0][v]));
    }
    const F a2 = held(splat(a[r][k + 2]));
    TC_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) sums[r][v] = Words::add(sums[r][v], a2, b[2][v]);
  }
}

/// Calls `run.operator()<rows, panels>()` with the shape of a tile of up to three panels.
TC_INLINE void with_paired_shape(const Tile& tile, const auto& run) {
  with_rows(tile, [&]<int kRows>() TC_LAMBDA {
    if (tile.columns > 2 * kPanel) {
      run.template operator()<kRows, 3>();
    } else if (tile.columns > kPanel) {
      run.template operator()<kRows, 2>();
    } else {
      run.template operator()<kRows, 1>();
    }
  });
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif

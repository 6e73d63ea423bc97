// The microkernel for operands in block-scaled int16. Integer sums stay in registers for a block,
// and are then scaled and added to float32 sums in L1.
#include <algorithm>

#include "kernels/microkernel.h"
#include "kernels/quantize.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel_int16.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

using I = hn::Vec<IntTag>;

/// `sum` plus the products of the int16 pairs in each lane of `a` and `b`.
HWY_INLINE I add_pairs(I sum, F a, F b) {
  const I x = hn::BitCast(kInts, a);
  const I y = hn::BitCast(kInts, b);
#if HWY_TARGET == HWY_AVX3
  // Highway's target does not enable VNNI's intrinsics. microkernel_int16() checks the CPU.
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
#elif HWY_TARGET == HWY_AVX2
  // Left to itself, GCC adds into the product's register and moves the sum back.
  asm("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(_mm256_madd_epi16(x.raw, y.raw)));
#else
  const auto low = [](I pair) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  sum = sum + low(x) * low(y) + hn::ShiftRight<16>(x) * hn::ShiftRight<16>(y);
#endif
  return sum;
}

template <int kRows, int kPanels>
class Int16Tile {
 public:
  static HWY_NOINLINE void run(const Tile& tile, int64_t column) {
    const int64_t start = column / kPanel * tile.panel_stride;
    Stream stream{nullptr, tile.panel_stride, tile.ahead + start, tile.ahead_step};
    for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
      stream.b = tile.b + start;
      run_once(tile, stream, repeat * tile.a_advance, {repeat * kRows, column});
    }
  }

 private:
  static constexpr int kVectors = kPanels * kPanelVectors;

  struct Stream {
    const float* b;
    int64_t panel_stride;
    const float* ahead;
    int64_t ahead_step;
  };

  static HWY_INLINE void run_once(const Tile& tile, Stream& stream, int64_t offset, Spot spot) {
    Sums<kRows, kPanels> sums;
    fill(sums, splat(0));
    asm("" : : "r"(&sums) : "memory");  // The registers are for the integers.
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const auto a = tap_rows<kRows>(tile, tap, offset);
      for (int64_t k = 0; k < tile.int16_depth; k += kQuantBlockWords) {
        add_block(sums, a, {k, std::min(k + kQuantBlockWords, tile.int16_depth)}, stream);
      }
      for (int64_t k = tile.int16_depth; k < tile.depth; ++k, stream.b += kPanel) {
        for (int r = 0; r < kRows; ++r) {
          for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = hn::MulAdd(splat(a[r][k]), load_weights(stream.b, stream.panel_stride, v),
                                    sums[r][v]);
          }
        }
      }
    }
    finish<Combine::dot>(sums, tile, spot);
  }

  static HWY_INLINE void add_block(Sums<kRows, kPanels>& sums,
                                   const std::array<const float*, kRows>& a, Range words,
                                   Stream& stream) {
    std::array<std::array<I, kVectors>, kRows> whole;
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) whole[r][v] = hn::Zero(kInts);
    }
    const float* const scales = stream.b;
    stream.b += kPanel;
    for (int64_t k = words.begin + 1; k < words.end;
         ++k, stream.b += kPanel, stream.ahead += stream.ahead_step) {
      std::array<F, kVectors> weights;
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weights[v] = load_weights(stream.b, stream.panel_stride, v);
      }
      TC_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        __builtin_prefetch(stream.ahead + p * stream.panel_stride, 0, 2);
      }
      TC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const F pair = splat(a[r][k]);
        TC_UNROLL
        for (int v = 0; v < kVectors; ++v) whole[r][v] = add_pairs(whole[r][v], pair, weights[v]);
      }
    }
    asm("" : : : "memory");
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const F scale = splat(a[r][words.begin]);
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const F scaled =
            hn::ConvertTo(kFloats, whole[r][v]) * load_weights(scales, stream.panel_stride, v);
        sums[r][v] = hn::MulAdd(scaled, scale, sums[r][v]);
      }
    }
    asm("" : : : "memory");
  }
};

void run_tile(const Tile& tile) {
  with_rows(tile, [&]<int kRows>() TC_LAMBDA {
    // AVX2 needs a register for each product on its way to the sum.
    cover_columns<panels_for(HWY_TARGET == HWY_AVX3 ? kRows : kRows + 1), true>(
        tile, [&]<int kPanels>(int64_t column)
                  TC_LAMBDA { Int16Tile<kRows, kPanels>::run(tile, column); });
  });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Microkernel microkernel_int16() {
  return choose_target(&HWY_STATIC_DISPATCH(run_tile), HWY_CHOOSE_AVX2(run_tile),
                       cpu().vnni ? HWY_CHOOSE_AVX3(run_tile) : nullptr);
}

}  // namespace tilecast
#endif

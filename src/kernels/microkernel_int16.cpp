// The microkernel for operands in block-scaled int16. Integer sums stay in registers for a block,
// and are then scaled and added to float32 sums in L1.
#include <algorithm>

#include "kernels/microkernel.h"
#include "kernels/pairs.h"
#include "kernels/quantize.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel_int16.cpp"
#include <hwy/foreach_target.h>

#include "kernels/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

template <int kRows, int kPanels, bool kPaired>
class Int16Tile {
 public:
  static HWY_NOINLINE void run(const Tile& tile, int64_t column) {
    const int64_t start = column / kPanel * tile.panel_stride;
    Stream stream{nullptr, tile.panel_stride, tile.ahead + start, tile.ahead_step};
    for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
      stream.b = tile.b + start;
      run_once(tile, stream, {tile, column, repeat}, repeat * tile.a_advance,
               {repeat * kRows, column});
    }
  }

 private:
  static constexpr int kVectors = kPanels * kPanelVectors;

  static HWY_INLINE void run_once(const Tile& tile, Stream& stream, Descent<kRows, kPanels> descent,
                                  int64_t offset, Spot spot) {
    prefetch_c<kRows, kPanels>(tile, spot);
    Sums<kRows, kPanels> sums;
    fill(sums, splat(0));
    asm("" : : "r"(&sums) : "memory");  // The registers are for the integers.
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const auto a = tap_rows<kRows>(tile, tap, offset);
      for (int64_t k = 0, block = 0; k < tile.int16_depth; k += kQuantBlockWords, ++block) {
        add_block(sums, a, tile, block, {k, std::min(k + kQuantBlockWords, tile.int16_depth)},
                  stream, descent);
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
                                   const std::array<const float*, kRows>& a,
                                   [[maybe_unused]] const Tile& tile,
                                   [[maybe_unused]] int64_t block, Range words, Stream& stream,
                                   Descent<kRows, kPanels>& descent) {
    std::array<std::array<Ints, kVectors>, kRows> whole;
    fill(whole, hn::Zero(kInts));
    const float* const scales = stream.b;
    stream.b += kPanel;
    int64_t k = words.begin + 1;
#if HWY_TARGET == HWY_AVX3
    if constexpr (kPaired) {
      start_from_corrections<PairedInt16>(whole, a, block - kStagedHeader,
                                          tile.survey + Survey::kCorrections + block * kPanel,
                                          Survey::record_size(true));
      for (const int64_t end = words.end - 2; k < end; k += 3) {
        asm("" : "+r"(k));
        add_triple<PairedInt16>(whole, a, k, stream);
      }
    }
#endif
    const auto add_row = [&](const float* b, int64_t at) TC_LAMBDA {
      std::array<F, kVectors> weights;
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = load_weights(b, stream.panel_stride, v);
      for_each_index(whole, [&](Ints& sum, int r, int v) TC_LAMBDA {
        sum = add_int16_products(sum, splat(a[r][at]), weights[v]);
      });
    };
    if constexpr (kPaired) {
      for (; k < words.end; ++k, stream.b += kPanel) add_row(stream.b, k);
    } else {
      descent.take(stream.b, words.end - k, k, 1, add_row);
    }
    asm("" : : : "memory");
    for_each_index(sums, [&](F& sum, int r, int v) TC_LAMBDA {
      const F scaled =
          hn::ConvertTo(kFloats, whole[r][v]) * load_weights(scales, stream.panel_stride, v);
      sum = hn::MulAdd(scaled, splat(a[r][words.begin]), sum);
    });
    asm("" : : : "memory");
  }
};

void run_tile(const Tile& tile) {
  with_rows(tile, [&]<int kRows>() TC_LAMBDA {
    // AVX2 needs a register for each product on its way to the sum.
    cover_columns<panels_for(HWY_TARGET == HWY_AVX3 ? kRows : kRows + 1), true>(
        tile, [&]<int kPanels>(int64_t column)
                  TC_LAMBDA { Int16Tile<kRows, kPanels, false>::run(tile, column); });
  });
}

#if HWY_TARGET == HWY_AVX3
void run_pairs(const Tile& tile) {
  with_paired_shape(tile, [&]<int kRows, int kPanels>()
                              TC_LAMBDA { Int16Tile<kRows, kPanels, true>::run(tile, 0); });
}
#endif

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Microkernel microkernel_int16() {
  return choose_target(&HWY_STATIC_DISPATCH(run_tile), HWY_CHOOSE_AVX2(run_tile),
                       cpu().vnni ? HWY_CHOOSE_AVX3(run_tile) : nullptr);
}

bool int16_gains() { return cpu().isa == Isa::avx2 || (cpu().isa == Isa::avx512 && cpu().vnni); }

Microkernel microkernel_fit_int16() { return HWY_CHOOSE_AVX3(run_pairs); }

}  // namespace tilecast
#endif

// The microkernel for weights in blocks of 4-bit or 8-bit codes, and their widening.
#include "kernels/narrow_weights.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel_codes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bytes-inl.h"
#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

using Kind = WeightFormat::Kind;
using Table = std::array<float, 16>;

constexpr Table kCentered{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
// The two 4-bit types of bitsandbytes: a sign, two bits of exponent and one of mantissa, over 12;
// and quantiles of the normal distribution.
constexpr Table kFp4{0.0F,  0.0625F / 12,  8.0F / 12,  1,  4.0F / 12,  0.5F,  2.0F / 12,  0.25F,
                     -0.0F, -0.0625F / 12, -8.0F / 12, -1, -4.0F / 12, -0.5F, -2.0F / 12, -0.25F};
constexpr Table kNf4{-1.0F,         -0.696192801F, -0.525073051F,  -0.394917488F,
                     -0.284441382F, -0.18477343F,  -0.0910500363F, 0.0F,
                     0.0795802996F, 0.160930201F,  0.246112302F,   0.337915242F,
                     0.440709829F,  0.562617004F,  0.722956836F,   1.0F};

/// Codes of kBits that stand for themselves less a zero point, or else for entries of a table.
template <int kBits, bool kLinear>
class Codes {
 public:
  static constexpr int kPerWord = 32 / kBits;

  explicit HWY_INLINE Codes(const WeightFormat& format)
      : table_(format.kind == Kind::uint4 ? kCentered
               : format.kind == Kind::fp4 ? kFp4
                                          : kNf4),
        has_zero_points_(format.has_zero_points) {}

  /// What `decode` takes for a vector of the block that starts at `block`.
  HWY_INLINE F zero(const float* block, int64_t lane) const {
    if (!has_zero_points_) return splat((1 << (kBits - 1)) - kTableZero);
    const auto* points = reinterpret_cast<const std::uint8_t*>(block + kPanel);
    return hn::ConvertTo(kFloats, load_bytes(points, Whole{lane})) - splat(kTableZero);
  }

  /// Code `index` of each word, before its scale.
  HWY_INLINE F decode(Ints words, int index, F zero) const {
    if constexpr (kLinear && kTableZero == 0) return as_number(words, index, zero);
    const Ints shifted = index == 0 ? words : hn::ShiftRightSame(words, index * kBits);
#if HWY_TARGET == HWY_AVX3
    // The permutation reads only the low four bits of each lane.
    const F entry{_mm512_maskz_permutexvar_ps(~0, shifted.raw, load(table_.data()).raw)};
    return kLinear ? entry - zero : entry;
#else
    return hn::GatherIndex(kFloats, table_.data(), shifted & hn::Set(kInts, kMask));
#endif
  }

 private:
  static constexpr int kTableZero = HWY_TARGET == HWY_AVX3 && kBits == 4 ? 8 : 0;
  static constexpr int kMask = (1 << kBits) - 1;

  /// A code stays where it lies in a float's mantissa, under the exponent that makes its lowest bit
  /// worth 1. The codes of a half word share the first step, so each costs a mask and a difference.
  static HWY_INLINE F as_number(Ints words, int index, F zero) {
    const int place = index * kBits % 16;
    const Ints half = index * kBits < 16 ? words : hn::ShiftRight<16>(words);
    const F any_exponent = hn::Or(hn::BitCast(kFloats, half), splat(kInfinity));
    const auto lead = static_cast<float>(1 << (23 - place));
    const F kept = splat(std::bit_cast<float>(std::bit_cast<int>(lead) | kMask << place));
    return hn::And(any_exponent, kept) - (zero + splat(lead));
  }

  const Table& table_;
  bool has_zero_points_;
};

/// Calls `visit` with the Codes that suit `format`.
HWY_INLINE void with_codes(const WeightFormat& format, const auto& visit) {
  if (format.kind == Kind::uint8) {
    visit(Codes<8, true>(format));
  } else if (format.kind == Kind::uint4 && (format.has_zero_points || HWY_TARGET != HWY_AVX3)) {
    visit(Codes<4, true>(format));
  } else {
    visit(Codes<4, false>(format));
  }
}

/// One row of A times kPanels of B.
template <class Decoder, int kPanels>
class CodedRow {
 public:
  static HWY_NOINLINE void run(const Decoder codes, const Tile& tile, int64_t column) {
    const WeightFormat format = *tile.weights;
    const int64_t block_words = format.words(1);
    const int64_t start = column / kPanel * tile.panel_stride;
    Sums<1, kPanels> sums;
    fill(sums, splat(0));
    const float* block = tile.b + start;
    for (int64_t k = 0; k < tile.depth; k += format.block, block += block_words) {
      const Vectors whole =
          block_sums(codes, tile, block, {k, std::min(k + format.block, tile.depth)});
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[0][v] = hn::MulAdd(whole[v], load_weights(block, tile.panel_stride, v), sums[0][v]);
      }
    }
    finish<Combine::dot>(sums, tile, {0, column});
  }

 private:
  static constexpr int kVectors = kPanels * kPanelVectors;
  using Vectors = std::array<F, kVectors>;

  static HWY_INLINE Vectors block_sums(const Decoder& codes, const Tile& tile, const float* block,
                                       Range depth) {
    const int64_t stride = tile.panel_stride;
    const int64_t ahead = tile.ahead - tile.b;
    Vectors zeros;
    TC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      zeros[v] = codes.zero(block + v / kPanelVectors * stride, v % kPanelVectors * kLanes);
    }
    // Two sums for each vector hide the latency of adding.
    Sums<2, kPanels> sums;
    fill(sums, splat(0));
    const float* row = block + tile.weights->header_words();
    const auto add_codes = [&](const float* a, int index) HWY_ATTR {
      const F value = splat(a[index]);
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const F weights = codes.decode(as_ints(load_weights(row, stride, v)), index, zeros[v]);
        sums[index % 2][v] = hn::MulAdd(value, weights, sums[index % 2][v]);
      }
    };
    prefetch_panels(block + ahead, stride);
    const float* a = tile.a[0] + depth.begin;
    const float* const end = tile.a[0] + depth.end;
    for (; end - a >= Decoder::kPerWord; a += Decoder::kPerWord, row += kPanel) {
      prefetch_panels(row + ahead, stride);
      TC_UNROLL
      for (int index = 0; index < Decoder::kPerWord; ++index) add_codes(a, index);
    }
    TC_UNROLL
    for (int index = 0; index < Decoder::kPerWord - 1; ++index) {
      if (index < end - a) add_codes(a, index);
    }
    TC_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[0][v] = sums[0][v] + sums[1][v];
    return sums[0];
  }

  static HWY_INLINE void prefetch_panels(const float* ahead, int64_t stride) {
    TC_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead + p * stride, 0, 2);
  }
};

template <class Decoder>
HWY_INLINE void run_rows(const Decoder& codes, const Tile& tile) {
  constexpr int kPanels = panels_for(6);
  Tile row = tile;
  row.rows = 1;
  for (int64_t r = 0; r < tile.rows; ++r, ++row.a, row.c += row.c_stride) {
    int64_t column = 0;
    for (; column + (kPanels - 1) * kPanel < tile.columns; column += kPanels * kPanel) {
      CodedRow<Decoder, kPanels>::run(codes, row, column);
    }
    for (; column < tile.columns; column += kPanel) CodedRow<Decoder, 1>::run(codes, row, column);
    for (Addend& addend : row.addends) {
      if (addend.data != nullptr) addend.data += addend.row_stride;
    }
  }
}

void run_tile(const Tile& tile) {
  with_codes(*tile.weights, [&](const auto& codes) HWY_ATTR { run_rows(codes, tile); });
}

template <class Decoder>
HWY_INLINE void widen_block(const Decoder& codes, float* out, const float* block,
                            int64_t header_words, int64_t rows) {
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    const F scale = load(block + lane);
    const F zero = codes.zero(block, lane);
    const float* row = block + header_words + lane;
    for (int64_t k = 0; k < rows; k += Decoder::kPerWord, row += kPanel) {
      const Ints words = as_ints(load(row));
      TC_UNROLL
      for (int index = 0; index < Decoder::kPerWord; ++index) {
        if (k + index >= rows) break;
        store(codes.decode(words, index, zero) * scale, out + (k + index) * kPanel + lane);
      }
    }
  }
}

void widen(float* panels, const Tile& tile, int64_t rows) {
  const WeightFormat format = *tile.weights;
  const int64_t block_words = format.words(1);
  with_codes(format, [&](const auto& codes) HWY_ATTR {
    for (int64_t column = 0; column < tile.columns; column += kPanel) {
      const float* block = tile.b + column / kPanel * tile.panel_stride;
      for (int64_t k = 0; k < rows; k += format.block, block += block_words) {
        widen_block(codes, panels + column * rows + k * kPanel, block, format.header_words(),
                    std::min(format.block, rows - k));
      }
    }
  });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

NarrowKernels code_kernels() {
  // Each row of A decodes for itself, which costs twice as much as multiplying.
  return {TC_DISPATCH(run_tile), TC_DISPATCH(widen), 4};
}

}  // namespace tilecast
#endif

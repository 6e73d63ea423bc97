// Exact products of bytes on AVX2, through an instruction that saturates.
#include "kernels/byte_strips.h"

#include <cstring>

#include "base/cpu.h"
#include "kernels/window_rows.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tilecast {
namespace {

constexpr int64_t kStripColumns = 8;

/// Every row may become two, and sorting writes a little beyond the entries that it keeps.
constexpr int64_t strip_entries(int64_t rows) { return round_up(2 * rows + 4, kPanel); }
constexpr int64_t strip_words(int64_t rows) {
  return kPanel + strip_entries(rows) * (1 + kStripColumns);
}

#ifdef __x86_64__
#define TC_AVX2 __attribute__((target("avx2")))
#define TC_AVX2_INLINE inline __attribute__((target("avx2"), always_inline))

using Word [[gnu::may_alias]] = std::int32_t;

/// Entries are a row's number and its weights. Those of pairs of rows are at the front, two for
/// each, and those of single rows at the back.
struct Strip {
  Word* bounds;  ///< Where the pairs end, and where the single rows begin.
  Word* rows;
  Word* weights;
  int64_t entries;

  Strip(const float* panels, int64_t depth, int64_t column)
      : bounds(reinterpret_cast<Word*>(const_cast<float*>(panels)) +
               column / kStripColumns * strip_words(depth)),
        rows(bounds + kPanel),
        weights(rows + strip_entries(depth)),
        entries(strip_entries(depth)) {}
};

TC_AVX2_INLINE __m256i load_words(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
TC_AVX2_INLINE void store_words(__m256i words, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), words);
}

TC_AVX2_INLINE int64_t any_above(__m256i shorts, std::int16_t limit) {
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(shorts, _mm256_set1_epi16(limit))) != 0 ? 1 : 0;
}

/// Nothing here branches on the weights, which no predictor could follow.
class StripWriter {
 public:
  explicit StripWriter(const Strip& strip) : strip_(strip), singles_(strip.entries) {}

  TC_AVX2_INLINE void add_two(int64_t row, __m256i first, __m256i second) {
    // Twice the larger of the positive and the negative weights' sums.
    const __m256i sum = _mm256_abs_epi16(_mm256_add_epi16(sums(first), sums(second)));
    const __m256i reach = _mm256_add_epi16(sum, _mm256_add_epi16(sizes(first), sizes(second)));
    const int64_t apart = any_above(reach, 2 * kLimit);
    put(pairs_, row, first);
    store_words(second, strip_.weights + (pairs_ + 1) * kStripColumns);
    pairs_ += 2 - 2 * apart;
    add_one(row, first, apart);
    add_one(row + 1, second, apart);
  }

  TC_AVX2_INLINE void add_one(int64_t row, __m256i weights, int64_t wanted) {
    const int64_t split = any_above(_mm256_abs_epi16(sums(weights)), kLimit);
    const __m256i odd = _mm256_and_si256(weights, load_words(kOddBytes[split].data()));
    put(singles_ - 1, row, _mm256_xor_si256(weights, odd));
    put(singles_ - 2, row, odd);
    singles_ -= wanted + split;
  }

  void finish() const {
    strip_.bounds[0] = static_cast<Word>(pairs_);
    strip_.bounds[1] = static_cast<Word>(singles_);
  }

 private:
  static constexpr std::int16_t kLimit = 128;  // 255 times as much still fits int16.
  static constexpr std::uint64_t kOdd = 0xff00ff00ff00ff00;
  static constexpr std::array<std::array<std::uint64_t, 4>, 2> kOddBytes{
      {{}, {kOdd, kOdd, kOdd, kOdd}}};

  static TC_AVX2_INLINE __m256i sums(__m256i weights) {
    return _mm256_maddubs_epi16(_mm256_set1_epi8(1), weights);
  }
  static TC_AVX2_INLINE __m256i sizes(__m256i weights) {
    return _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_set1_epi8(1));
  }
  TC_AVX2_INLINE void put(int64_t entry, int64_t row, __m256i weights) const {
    strip_.rows[entry] = static_cast<Word>(row);
    store_words(weights, strip_.weights + entry * kStripColumns);
  }

  Strip strip_;
  int64_t pairs_ = 0;
  int64_t singles_;
};

TC_AVX2 void sort_rows(float* panels, const Tile& tile, int64_t rows) {
  for (int64_t column = 0; column < tile.columns; column += kStripColumns) {
    const float* b = tile.b + column / kPanel * tile.panel_stride + column % kPanel;
    StripWriter writer(Strip(panels, rows, column));
    for (int64_t k = 0; k + 1 < rows; k += 2) {
      writer.add_two(k, load_words(b + k * kPanel), load_words(b + (k + 1) * kPanel));
    }
    if (rows % 2 != 0) writer.add_one(rows - 1, load_words(b + (rows - 1) * kPanel), 1);
    writer.finish();
  }
}

template <int kRows>
class StripTile {
 public:
  static TC_AVX2 void run(const Tile& tile) {
    if constexpr (kRows > 1) {
      if (tile.rows < kRows) {
        StripTile<kRows - 1>::run(tile);
        return;
      }
    }
    const int64_t depth = tile.taps * tile.depth;
    alignas(64) std::array<std::array<float, WindowRows::kMaxDepth + kPanel>, kRows> joined;
    for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
      Rows a;
      for (int r = 0; r < kRows; ++r) a[r] = whole_row(tile, r, repeat, joined[r].data());
      const float* ahead = tile.ahead + repeat * depth * tile.ahead_step;
      for (int64_t column = 0; column < tile.columns; column += kStripColumns) {
        multiply(tile, a, Strip(tile.b, depth, column),
                 tile.c + repeat * kRows * tile.c_stride + column,
                 ahead + column / kPanel * depth * kPanel);
      }
    }
  }

 private:
  using Rows = std::array<const float*, kRows>;
  struct Sum {
    __m256i lanes;
  };
  using Sums = std::array<Sum, kRows>;

  /// A row of A with its taps one after the other, in `spare` unless it lies so.
  static TC_AVX2_INLINE const float* whole_row(const Tile& tile, int r, int64_t repeat,
                                               float* spare) {
    constexpr int64_t kMove = 4;
    const int64_t depth = tile.depth;
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const float* from =
          tile.a[tap * tile.a_tap_step + r] + tile.tap_offsets[tap] + repeat * tile.a_advance;
      float* to = spare + tap * depth;
      if (tile.a_stride == 1 && tile.taps == 1) return from;
      if (tile.a_stride != 1 || depth < kMove) {
        for (int64_t k = 0; k < depth; ++k) {
          std::memcpy(to + k, from + k * tile.a_stride, sizeof(float));
        }
        continue;
      }
      for (int64_t k = 0; k + kMove < depth; k += kMove) {
        _mm_storeu_ps(to + k, _mm_loadu_ps(from + k));
        asm("" : "+r"(to));  // Keeps GCC from calling memcpy for so few words.
      }
      _mm_storeu_ps(to + depth - kMove, _mm_loadu_ps(from + depth - kMove));
    }
    return spare;
  }

  /// Adds the products of the entries in `range`, `kGroup` rows at a time.
  template <int kGroup>
  static TC_AVX2_INLINE void add_entries(Sums& sums, const Rows& a, const Strip& strip, Range range,
                                         const float* ahead, int64_t ahead_step) {
    const Word* weights = strip.weights + range.begin * kStripColumns;
    const Word* const end = strip.rows + range.end;
    for (const Word* row = strip.rows + range.begin; row != end;
         row += kGroup, weights += kGroup * kStripColumns) {
      const int64_t k = *row;
      __builtin_prefetch(ahead + k * ahead_step, 0, 2);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        __m256i shorts = _mm256_setzero_si256();
#pragma GCC unroll 8
        for (int i = 0; i < kGroup; ++i) {
          const __m256i values = _mm256_castps_si256(_mm256_broadcast_ss(a[r] + k + i));
          shorts = _mm256_add_epi16(
              shorts, _mm256_maddubs_epi16(values, load_words(weights + i * kStripColumns)));
        }
        __m256i& sum = sums[r].lanes;
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(shorts, _mm256_set1_epi16(1)));
        asm("" : "+x"(sum));  // Keeps GCC from moving the sums between registers.
      }
    }
  }

  static TC_AVX2_INLINE void multiply(const Tile& tile, const Rows& a, const Strip& strip, float* c,
                                      const float* ahead) {
    const int64_t stride = tile.c_stride;
    const bool resumes = tile.addends[0].data != nullptr;
    Sums sums;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      sums[r].lanes = resumes ? load_words(c + r * stride) : _mm256_setzero_si256();
    }
    add_entries<2>(sums, a, strip, {0, strip.bounds[0]}, ahead, tile.ahead_step);
    add_entries<1>(sums, a, strip, {strip.bounds[1], strip.entries}, ahead, tile.ahead_step);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) store_words(sums[r].lanes, c + r * stride);
  }
};
#endif

}  // namespace

int64_t byte_strip_words(int64_t rows) { return kPanel / kStripColumns * strip_words(rows); }

std::optional<NarrowKernels> byte_strip_kernels() {
#ifdef __x86_64__
  // Sorting takes as long as a tile, and saves a third of each.
  if (cpu().isa >= Isa::avx2 && !cpu().vnni) {
    return NarrowKernels{&StripTile<kTileRows>::run, &sort_rows, 2 * kTileRows};
  }
#endif
  return std::nullopt;
}

}  // namespace tilecast

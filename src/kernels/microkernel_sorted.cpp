// Exact products of bytes on AVX2, through an instruction that saturates.
#include "kernels/microkernel_sorted.h"

#include <cstring>
#include <span>

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TC_AVX2 __attribute__((target("avx2")))
#define TC_AVX2_INLINE inline __attribute__((target("avx2"), always_inline))
#define TC_UNROLL _Pragma("GCC unroll 8")

namespace tilecast {
namespace {

/// A panel's row of weights, or of their sums.
struct Row {
  __m256i left, right;
};

TC_AVX2_INLINE Row load_row(const float* from) {
  const auto* vectors = reinterpret_cast<const __m256i*>(from);
  return {_mm256_loadu_si256(vectors), _mm256_loadu_si256(vectors + 1)};
}

TC_AVX2_INLINE void store_row(Row row, float* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), row.left);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + 1, row.right);
}

TC_AVX2_INLINE __m256i broadcast(const float* word) {
  return _mm256_castps_si256(_mm256_broadcast_ss(word));
}

/// In int16, of the pairs of bytes.
TC_AVX2_INLINE Row products(__m256i values, Row weights) {
  return {_mm256_maddubs_epi16(values, weights.left), _mm256_maddubs_epi16(values, weights.right)};
}

TC_AVX2_INLINE Row add_shorts(Row a, Row b) {
  Row sum{_mm256_add_epi16(a.left, b.left), _mm256_add_epi16(a.right, b.right)};
  asm("" : "+x"(sum.left), "+x"(sum.right));  // Keeps GCC from regrouping, which spills.
  return sum;
}

TC_AVX2_INLINE Row magnitudes(Row shorts) {
  return {_mm256_abs_epi16(shorts.left), _mm256_abs_epi16(shorts.right)};
}

// These two are assembly, since GCC otherwise moves the sums between registers, and spills them
// to keep the constant in one.
TC_AVX2_INLINE void accumulate(__m256i& sums, __m256i more) {
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(more));
}

TC_AVX2_INLINE void accumulate_pairs(Row& sums, Row shorts) {
  static constexpr std::uint64_t kOne = 0x0001000100010001;
  alignas(32) static constexpr std::array kOnes{kOne, kOne, kOne, kOne};
  asm("vpmaddwd %2, %0, %0; vpmaddwd %2, %1, %1"
      : "+x"(shorts.left), "+x"(shorts.right)
      : "m"(kOnes));
  accumulate(sums.left, shorts.left);
  accumulate(sums.right, shorts.right);
}

TC_AVX2_INLINE int64_t any_above(Row shorts, std::int16_t limit) {
  const __m256i larger = _mm256_max_epi16(shorts.left, shorts.right);
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(larger, _mm256_set1_epi16(limit))) != 0 ? 1 : 0;
}

/// Nothing here branches on the weights, which no predictor could follow.
TC_AVX2_INLINE void sort_panel(SortedPanel& panel, int64_t rows) {
  constexpr std::int16_t kLimit = 128;  // 255 times as much still fits int16.
  const __m256i ones = _mm256_set1_epi8(1);
  int64_t fours = 0;
  int64_t singles = 0;
  int64_t large = 0;
  const auto add_row = [&](int64_t k, int64_t is_large, int64_t wanted) {
    panel.singles.rows[singles] = panel.large.rows[large] = static_cast<std::uint16_t>(k);
    singles += wanted - is_large;
    large += is_large;
  };
  int64_t k = 0;
  for (; k + 4 <= rows; k += 4) {
    Row sum{};
    Row size{};
    std::array<int64_t, 4> is_large;
    TC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Row weights = load_row(panel.weights + (k + i) * kPanel);
      const Row pairs = products(ones, weights);
      is_large[i] = any_above(magnitudes(pairs), kLimit);
      sum = add_shorts(sum, pairs);
      size = add_shorts(size, {_mm256_maddubs_epi16(_mm256_abs_epi8(weights.left), ones),
                               _mm256_maddubs_epi16(_mm256_abs_epi8(weights.right), ones)});
    }
    // This is twice the larger of the positive and the negative weights' totals.
    const int64_t apart = any_above(add_shorts(size, magnitudes(sum)), 2 * kLimit);
    panel.fours.rows[fours] = static_cast<std::uint16_t>(k);
    fours += 1 - apart;
    TC_UNROLL
    for (int i = 0; i < 4; ++i) add_row(k + i, is_large[i], apart);
  }
  for (; k < rows; ++k) {
    const Row pairs = products(ones, load_row(panel.weights + k * kPanel));
    add_row(k, any_above(magnitudes(pairs), kLimit), 1);
  }
  panel.fours.size = fours;
  panel.singles.size = singles;
  panel.large.size = large;
}

TC_AVX2 void sort_panels(SortedPanel* panels, const Tile& tile, int64_t rows) {
  for (int64_t p = 0; p * kPanel < tile.columns; ++p) {
    panels[p].weights = tile.b + p * tile.panel_stride;
    sort_panel(panels[p], rows);
  }
}

/// A row of A with its taps one after the other, in `spare` unless it lies so.
TC_AVX2_INLINE const float* whole_row(const Tile& tile, int r, int64_t repeat, float* spare) {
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

/// What the rows of a tile have to do with one panel.
struct Job {
  const float* const* a;
  const float* b;
  float* c;
  int64_t c_stride;
  bool resumes;  ///< Whether C holds sums so far.
  const float* ahead;
  int64_t ahead_step;
};

template <int kRows>
class Sums {
 public:
  /// The job's rows from `first` on.
  TC_AVX2_INLINE Sums(const Job& job, int first) : job_(job), c_(job.c + first * job.c_stride) {
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      a_[r] = job.a[first + r];
      sums_[r] = job.resumes ? load_row(c_ + r * job.c_stride) : Row{};
    }
  }

  TC_AVX2_INLINE void store() const {
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) store_row(sums_[r], c_ + r * job_.c_stride);
  }

  /// Each entry stands for kGroup rows of B, and prefetches for the one at `prefetched` among them.
  template <int kGroup>
  TC_AVX2_INLINE void add_small(const SortedPanel::List& list, int prefetched = 0) {
    for (const int64_t k : std::span(list.rows.data(), list.size)) {
      __builtin_prefetch(job_.ahead + (k + prefetched) * job_.ahead_step, 0, 2);
      const float* b = job_.b + k * kPanel;
      std::array<Row, kRows> shorts;
      TC_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        const Row weights = load_row(b + i * kPanel);
        TC_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Row more = products(broadcast(a_[r] + k + i), weights);
          shorts[r] = i == 0 ? more : add_shorts(shorts[r], more);
          if (i + 1 == kGroup) accumulate_pairs(sums_[r], shorts[r]);
        }
      }
    }
  }

  /// The even bytes and then the odd ones, as int16.
  TC_AVX2_INLINE void add_large(const SortedPanel::List& list) {
    for (int64_t k : std::span(list.rows.data(), list.size)) {
      __builtin_prefetch(job_.ahead + k * job_.ahead_step, 0, 2);
      TC_UNROLL
      for (int odd = 0; odd < 2; ++odd) {
        asm volatile("" : "+r"(k));  // Loads anew for each part, as no register is free.
        Row weights = load_row(job_.b + k * kPanel);
        if (odd == 0) {
          weights = {_mm256_slli_epi16(weights.left, 8), _mm256_slli_epi16(weights.right, 8)};
        }
        weights = {_mm256_srai_epi16(weights.left, 8), _mm256_srai_epi16(weights.right, 8)};
        TC_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const __m256i word = broadcast(a_[r] + k);
          const __m256i values =
              odd == 0 ? word & _mm256_set1_epi16(0xff) : _mm256_srli_epi16(word, 8);
          accumulate(sums_[r].left, _mm256_madd_epi16(values, weights.left));
          accumulate(sums_[r].right, _mm256_madd_epi16(values, weights.right));
        }
      }
    }
  }

 private:
  const Job job_;
  float* c_;
  std::array<const float*, kRows> a_;
  std::array<Row, kRows> sums_;
};

/// Sums of int16 need registers of their own, which leaves room for half a tile's rows.
template <int kRows>
TC_AVX2 __attribute__((noinline)) void add_fours(const Job& job, const SortedPanel& panel,
                                                 int first) {
  Sums<kRows> sums(job, first);
  sums.template add_small<4>(panel.fours, first == 0 ? 0 : 2);
  sums.store();
}

template <int kRows>
TC_AVX2 __attribute__((noinline)) void add_others(const Job& job, const SortedPanel& panel) {
  Sums<kRows> sums(job, 0);
  sums.template add_small<1>(panel.singles);
  sums.add_large(panel.large);
  sums.store();
}

template <int kRows>
void multiply(Job job, const SortedPanel& panel) {
  if (panel.fours.size > 0) {
    constexpr int kHalf = (kRows + 1) / 2;
    add_fours<kHalf>(job, panel, 0);
    if constexpr (kRows > 1) add_fours<kRows - kHalf>(job, panel, kHalf);
    job.resumes = true;
  }
  add_others<kRows>(job, panel);
}

TC_AVX2 void run_tile(const Tile& tile) {
  static constexpr std::array kByRows{multiply<1>, multiply<2>, multiply<3>,
                                      multiply<4>, multiply<5>, multiply<kTileRows>};
  const auto* panels = reinterpret_cast<const SortedPanel*>(tile.b);
  alignas(64) std::array<std::array<float, WindowRows::kMaxDepth + kPanel>, kTileRows> joined;
  std::array<const float*, kTileRows> a;
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
    for (int r = 0; r < tile.rows; ++r) a[r] = whole_row(tile, r, repeat, joined[r].data());
    float* c = tile.c + repeat * tile.rows * tile.c_stride;
    const float* ahead = tile.ahead + repeat * tile.taps * tile.depth * tile.ahead_step;
    for (int64_t p = 0; p * kPanel < tile.columns; ++p) {
      kByRows[tile.rows - 1](
          {a.data(), panels[p].weights, c + p * kPanel, tile.c_stride,
           tile.addends[0].data != nullptr, ahead + p * tile.panel_stride, tile.ahead_step},
          panels[p]);
    }
  }
}

}  // namespace
}  // namespace tilecast
#endif

namespace tilecast {

SortedKernels sorted_kernels() {
#ifdef __x86_64__
  if (cpu().isa >= Isa::avx2 && !cpu().vnni) return {&sort_panels, &run_tile};
#endif
  return {};
}

}  // namespace tilecast

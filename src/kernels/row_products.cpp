// Products of a few rows with a matrix that is read where it lies, since packing would cost more.
#include "kernels/row_products.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_products.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// Each row of x has this many sums in flight, which hides their latency.
constexpr int kTogether = 4;
// The hardware's prefetcher stops at the end of each page. At the usual depth this is one page on.
constexpr int64_t kRowsAhead = 16;

template <int kFew, int kSums>
using RowSums = std::array<std::array<F, kSums>, kFew>;

/// Calls `run.operator()<few>()`.
template <int kFew = RowProducts::kMostRows>
HWY_INLINE void with_few(int64_t few, const auto& run) {
  if constexpr (kFew > 1) {
    if (few < kFew) return with_few<kFew - 1>(few, run);
  }
  run.template operator()<kFew>();
}

template <std::size_t kSums>
HWY_INLINE void store_totals(const std::array<F, kSums>& sums, float* out) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  // Four vectors share their shuffles.
  if constexpr (kSums == 4) {
    const auto fold = [](F a, F b) TC_LAMBDA {
      return hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b);
    };
    const F mixed = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
    const hn::Half<FloatTag> half;
    const auto halves = hn::LowerHalf(half, mixed) + hn::UpperHalf(half, mixed);
    const hn::Full128<float> four;
#if HWY_TARGET == HWY_AVX3
    hn::StoreU(hn::LowerHalf(four, halves) + hn::UpperHalf(four, halves), four, out);
#else
    hn::StoreU(halves, four, out);
#endif
    return;
  }
#endif
  for (const F& sum : sums) *out++ = sum_of_lanes(sum);
}

template <int kFew, int kRun>
HWY_INLINE void dot_run(const FloatRows& out, const FloatRows& x, const FloatRows& matrix,
                        int64_t first) {
  const float* const start = matrix.data + first * matrix.stride;
  RowSums<kFew, kRun> sums;
  fill(sums, splat(0));
  for_each_place(matrix.columns, [&](auto place) TC_LAMBDA {
    TC_UNROLL
    for (int r = 0; r < kRun; ++r) {
      __builtin_prefetch(start + (r + kRowsAhead) * matrix.stride + place.at);
      const F values = place.load(start + r * matrix.stride);
      TC_UNROLL
      for (int i = 0; i < kFew; ++i) {
        sums[i][r] = hn::MulAdd(place.load(x.data + i * x.stride), values, sums[i][r]);
      }
    }
  });
  TC_UNROLL
  for (int i = 0; i < kFew; ++i) store_totals(sums[i], out.data + i * out.stride + first);
}

void dot_rows(const FloatRows& out, const FloatRows& x, int64_t few, const FloatRows& matrix,
              int64_t rows) {
  with_few(few, [&]<int kFew>() TC_LAMBDA {
    int64_t row = 0;
    for (; row + kTogether <= rows; row += kTogether) dot_run<kFew, kTogether>(out, x, matrix, row);
    for (; row < rows; ++row) dot_run<kFew, 1>(out, x, matrix, row);
  });
}

/// Adds `rows` to kVectors of `out`, the first of which is at `place` from `column` on.
template <int kFew, int kVectors>
HWY_INLINE void add_run(const FloatRows& out, const FloatRows& x, const FloatRows& matrix,
                        Range rows, int64_t column, auto place) {
  RowSums<kFew, kVectors> sums;
  fill(sums, splat(0));
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    TC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const float* row = matrix.data + r * matrix.stride + column + v * kLanes;
      if (v % kPanelVectors == 0) __builtin_prefetch(row + kRowsAhead * matrix.stride + place.at);
      const F values = place.load(row);
      TC_UNROLL
      for (int i = 0; i < kFew; ++i) {
        sums[i][v] = hn::MulAdd(splat(x.data[i * x.stride + r]), values, sums[i][v]);
      }
    }
  }
  TC_UNROLL
  for (int i = 0; i < kFew * kVectors; ++i) {
    float* to = out.data + i / kVectors * out.stride + column + i % kVectors * kLanes;
    place.store(place.load(to) + sums[i / kVectors][i % kVectors], to);
  }
}

void add_rows(const FloatRows& out, const FloatRows& x, int64_t few, const FloatRows& matrix,
              int64_t rows) {
  constexpr int64_t kWide = kTogether * kLanes;
  with_few(few, [&]<int kFew>() TC_LAMBDA {
    for (int64_t first = 0; first < rows; first += kRowsAhead) {
      const Range run{first, std::min(first + kRowsAhead, rows)};
      int64_t column = 0;
      for (; column + kWide <= matrix.columns; column += kWide) {
        add_run<kFew, kTogether>(out, x, matrix, run, column, Whole{0});
      }
      for_each_place(matrix.columns - column, [&](auto place) TC_LAMBDA {
        add_run<kFew, 1>(out, x, matrix, run, column, place);
      });
    }
  });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

RowProducts row_products() { return {TC_DISPATCH(dot_rows), TC_DISPATCH(add_rows)}; }

}  // namespace tilecast
#endif

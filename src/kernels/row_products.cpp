// Products of one row with a matrix that is read where it lies, since packing would cost more.
#include "kernels/row_products.h"

#include "base/cpu.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_products.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// This many rows are read at once, which hides the latency of the sums.
constexpr int64_t kTogether = 4;
// The hardware's prefetcher stops at the end of each page. At the usual depth this is one page on.
constexpr int64_t kRowsAhead = 16;

/// Calls `visit(first, count)` for runs of rows, with the count as a constant.
HWY_INLINE void for_each_run(const FloatRows& matrix, int64_t rows, const auto& visit) {
  int64_t row = 0;
  for (; row + kTogether <= rows; row += kTogether) {
    for (int64_t r = row + kRowsAhead; r < row + kRowsAhead + kTogether; ++r) {
      for (int64_t at = 0; at < matrix.columns; at += kCacheLine / int64_t{sizeof(float)}) {
        __builtin_prefetch(matrix.data + r * matrix.stride + at);
      }
    }
    visit(row, std::integral_constant<int, kTogether>());
  }
  for (; row < rows; ++row) visit(row, std::integral_constant<int, 1>());
}

void dot_rows(float* out, const float* x, const FloatRows& matrix, int64_t rows) {
  for_each_run(matrix, rows, [&](int64_t first, auto run) HWY_ATTR {
    const float* const start = matrix.data + first * matrix.stride;
    std::array<F, decltype(run)::value> sums;
    sums.fill(splat(0));
    for_each_place(matrix.columns, [&](auto place) HWY_ATTR {
      const F factor = place.load(x);
      for (int r = 0; r < run; ++r) {
        sums[r] = hn::MulAdd(factor, place.load(start + r * matrix.stride), sums[r]);
      }
    });
    for (int r = 0; r < run; ++r) out[first + r] = sum_of_lanes(sums[r]);
  });
}

void add_rows(float* out, const float* weights, const FloatRows& matrix, int64_t rows) {
  for_each_run(matrix, rows, [&](int64_t first, auto run) HWY_ATTR {
    const float* const start = matrix.data + first * matrix.stride;
    for_each_place(matrix.columns, [&](auto place) HWY_ATTR {
      F sum = splat(0);
      for (int r = 0; r < run; ++r) {
        sum = hn::MulAdd(splat(weights[first + r]), place.load(start + r * matrix.stride), sum);
      }
      place.store(place.load(out) + sum, out);
    });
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

// Loops over one row of floats, for one SIMD target.
#if defined(TILECAST_KERNELS_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_ROWS_INL_H
#undef TILECAST_KERNELS_ROWS_INL_H
#else
#define TILECAST_KERNELS_ROWS_INL_H
#endif

#include <limits>

#include "base/integers.h"
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// A whole vector's place in a row.
struct Whole {
  int64_t at;

  HWY_INLINE F load(const float* row) const { return HWY_NAMESPACE::load(row + at); }
  HWY_INLINE void store(F x, float* row) const { HWY_NAMESPACE::store(x, row + at); }
  /// `x`, with `other` in the lanes beyond the row.
  static HWY_INLINE F or_else(F x, float /*other*/) { return x; }
};

/// The place of a row's last few elements.
struct Partial {
  int64_t at;
  int64_t lanes;

  HWY_INLINE F load(const float* row) const { return load_first(row + at, lanes); }
  HWY_INLINE void store(F x, float* row) const { store_first(x, row + at, lanes); }
  HWY_INLINE F or_else(F x, float other) const {
    return element::select(first_lanes(lanes), x, splat(other));
  }
};

/// Calls `visit(place)` along a row.
TC_INLINE void for_each_place(int64_t size, const auto& visit) {
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) visit(Whole{at});
  if (at < size) visit(Partial{at, size - at});
}

/// Folds `value(place)` over part of a row, in four chains that hide the latency of `fold`.
TC_INLINE F fold_places(Range range, float identity, const auto& fold, const auto& value) {
  F a = splat(identity);
  F b = a;
  F c = a;
  F d = a;
  int64_t at = range.begin;
  for (; at + 4 * kLanes <= range.end; at += 4 * kLanes) {
    a = fold(a, value(Whole{at}));
    b = fold(b, value(Whole{at + kLanes}));
    c = fold(c, value(Whole{at + 2 * kLanes}));
    d = fold(d, value(Whole{at + 3 * kLanes}));
  }
  for (; at + kLanes <= range.end; at += kLanes) a = fold(a, value(Whole{at}));
  if (at < range.end) {
    const Partial tail{at, range.end - at};
    b = fold(b, tail.or_else(value(tail), identity));
  }
  return fold(fold(a, b), fold(c, d));
}

/// The sum of `value(place)`. Stretches are added up in double, so the error does not grow with
/// the length of the row.
TC_INLINE double sum_row(int64_t size, const auto& value) {
  constexpr int64_t kStretch = 256 * kLanes;
  const auto add = [](F a, F b) HWY_ATTR { return a + b; };
  double sum = 0;
  for (int64_t at = 0; at < size; at += kStretch) {
    sum += sum_of_lanes(fold_places({at, std::min(size, at + kStretch)}, 0, add, value));
  }
  return sum;
}

/// The maximum of a row. A NaN in it may be missed.
TC_INLINE float max_row(const float* row, int64_t size) {
  return max_of_lanes(fold_places(
      {0, size}, -kInfinity, [](F a, F b) HWY_ATTR { return hn::Max(a, b); },
      [&](auto place) HWY_ATTR { return place.load(row); }));
}

/// Stores exp(in - top) for an `in` of at most `top`, and returns the sum.
TC_INLINE double exp_row(float* out, const float* in, int64_t size, float top) {
  return sum_row(size, [&](auto place) HWY_ATTR {
    const F x = element::exp_nonpositive(place.load(in) - splat(top));
    place.store(x, out);
    return x;
  });
}

TC_INLINE void scale_row(float* out, const float* in, int64_t size, float factor) {
  for_each_place(size,
                 [&](auto place) HWY_ATTR { place.store(place.load(in) * splat(factor), out); });
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

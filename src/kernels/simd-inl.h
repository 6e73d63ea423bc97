// Float vectors for one SIMD target: tails, and the element functions over Highway's primitives.
#if defined(TILECAST_KERNELS_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_SIMD_INL_H
#undef TILECAST_KERNELS_SIMD_INL_H
#else
#define TILECAST_KERNELS_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#define TC_INLINE static HWY_INLINE HWY_MAYBE_UNUSED

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using F = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats{};
inline constexpr IntTag kInts{};
inline constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);

TC_INLINE F splat(float x) { return hn::Set(kFloats, x); }
TC_INLINE F load(const float* from) { return hn::LoadU(kFloats, from); }
TC_INLINE void store(F x, float* to) { hn::StoreU(x, kFloats, to); }
TC_INLINE hn::Mask<FloatTag> first_lanes(std::int64_t count) { return hn::FirstN(kFloats, count); }

/// Reads `count` <= kLanes floats and no byte more. The other lanes are zero.
TC_INLINE F load_first(const float* from, std::int64_t count) {
#if HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(first_lanes(count), kFloats, from);
#else
  std::array<float, kLanes> lanes{};
  std::copy_n(from, std::min(count, kLanes), lanes.data());
  return load(lanes.data());
#endif
}

template <class T>
TC_INLINE void store_first(hn::Vec<hn::ScalableTag<T>> x, T* to, std::int64_t count) {
  const hn::ScalableTag<T> d;
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(x, hn::FirstN(d, count), d, to);
#else
  std::array<T, hn::MaxLanes(hn::ScalableTag<T>())> lanes;
  hn::StoreU(x, d, lanes.data());
  std::copy_n(lanes.data(), std::min(count, std::ssize(lanes)), to);
#endif
}

TC_INLINE float sum_of_lanes(F x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }
TC_INLINE float max_of_lanes(F x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }

namespace element {

TC_INLINE F fma(F a, F b, F c) { return hn::MulAdd(a, b, c); }
TC_INLINE F select(hn::Mask<FloatTag> mask, F yes, F no) { return hn::IfThenElse(mask, yes, no); }
TC_INLINE F abs(F x) { return hn::Abs(x); }
TC_INLINE F copy_sign(F magnitude, F sign) { return hn::CopySign(magnitude, sign); }

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
// These instructions give their second operand unless the first lies beyond it.
TC_INLINE F at_least(F x, F low) { return hn::Max(low, x); }
TC_INLINE F at_most(F x, F high) { return hn::Min(high, x); }
#endif

TC_INLINE F pow2(F n) {
  // The sum's low bits are n + 127, the biased exponent.
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, n + splat(12583039.0F))));
}

struct Parts {
  F exponent;
  F mantissa;
};

TC_INLINE Parts split(F x, float offset) {
  const auto bits = hn::BitCast(kInts, x);
  const auto exponent = hn::ShiftRight<23>(bits - hn::Set(kInts, std::bit_cast<int>(offset)));
  return {hn::ConvertTo(kFloats, exponent),
          hn::BitCast(kFloats, bits - hn::ShiftLeft<23>(exponent))};
}

#include "expr/element_functions-inl.h"

}  // namespace element

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

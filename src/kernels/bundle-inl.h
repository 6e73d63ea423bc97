// The element functions on several vectors at once, for one SIMD target.
//
// A polynomial is one long chain of dependent operations, and the CPU does not look far enough
// ahead to overlap those of successive vectors. Here they are interleaved, with the same results.
#if defined(TILECAST_KERNELS_BUNDLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_BUNDLE_INL_H
#undef TILECAST_KERNELS_BUNDLE_INL_H
#else
#define TILECAST_KERNELS_BUNDLE_INL_H
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE::bundle {

/// Eight chains keep two units with a latency of four busy. Fewer registers hold fewer.
inline constexpr int kVectors = HWY_TARGET == HWY_AVX3 ? 8 : HWY_TARGET == HWY_SCALAR ? 1 : 4;

struct F {
  std::array<HWY_NAMESPACE::F, kVectors> of;
};
struct Mask {
  std::array<hn::Mask<FloatTag>, kVectors> of;
};
struct Parts {
  F exponent;
  F mantissa;
};

// Defines a primitive by its value for vector i.
#undef TC_EACH
#define TC_EACH(Result, signature, value)                                            \
  TC_INLINE Result signature {                                                       \
    Result result;                                                                   \
    _Pragma("GCC unroll 8") for (int i = 0; i < kVectors; ++i) result.of[i] = value; \
    return result;                                                                   \
  }

TC_EACH(F, splat(float x), HWY_NAMESPACE::splat(x))
TC_EACH(F, operator+(const F & a, const F & b), a.of[i] + b.of[i])
TC_EACH(F, operator-(const F & a, const F & b), a.of[i] - b.of[i])
TC_EACH(F, operator*(const F & a, const F & b), a.of[i] * b.of[i])
TC_EACH(F, operator/(const F & a, const F & b), a.of[i] / b.of[i])
TC_EACH(Mask, operator<(const F & a, const F & b), a.of[i] < b.of[i])
TC_EACH(Mask, operator>(const F & a, const F & b), a.of[i] > b.of[i])
TC_EACH(Mask, operator==(const F & a, const F & b), a.of[i] == b.of[i])
TC_EACH(F, fma(const F& a, const F& b, const F& c), element::fma(a.of[i], b.of[i], c.of[i]))
TC_EACH(F, select(const Mask& m, const F& a, const F& b),
        element::select(m.of[i], a.of[i], b.of[i]))
TC_EACH(F, at_least(const F& x, const F& low), element::at_least(x.of[i], low.of[i]))
TC_EACH(F, at_most(const F& x, const F& high), element::at_most(x.of[i], high.of[i]))
TC_EACH(F, abs(const F& x), element::abs(x.of[i]))
TC_EACH(F, copy_sign(const F& a, const F& b), element::copy_sign(a.of[i], b.of[i]))
TC_EACH(F, pow2(const F& n), element::pow2(n.of[i]))
TC_EACH(F, exponent_of(const F& x, float offset), element::split(x.of[i], offset).exponent)
TC_EACH(F, mantissa_of(const F& x, float offset), element::split(x.of[i], offset).mantissa)

TC_INLINE Parts split(const F& x, float offset) {
  return {exponent_of(x, offset), mantissa_of(x, offset)};
}

#include "expr/element_functions-inl.h"

}  // namespace tilecast::HWY_NAMESPACE::bundle
HWY_AFTER_NAMESPACE();

#endif

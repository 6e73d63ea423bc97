// Arithmetic on words of two int16, for one SIMD target.
#if defined(TILECAST_KERNELS_INT16_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_INT16_INL_H
#undef TILECAST_KERNELS_INT16_INL_H
#else
#define TILECAST_KERNELS_INT16_INL_H
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

using Ints = hn::Vec<IntTag>;

/// `sum` plus the dot product of the two values in each lane of `a` with those of `b`. With
/// AVX-512 the CPU must have VNNI.
TC_INLINE Ints add_int16_products(Ints sum, F a, F b) {
  const Ints x = hn::BitCast(kInts, a);
  const Ints y = hn::BitCast(kInts, b);
  // Highway's targets do not enable VNNI's intrinsics.
#if HWY_TARGET == HWY_AVX3
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(y.raw));
#elif HWY_TARGET == HWY_AVX2
  // Left to itself, GCC adds into the product's register and moves the sum back.
  asm("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(_mm256_madd_epi16(x.raw, y.raw)));
#else
  const auto low = [](Ints word) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(word)); };
  sum = sum + low(x) * low(y) + hn::ShiftRight<16>(x) * hn::ShiftRight<16>(y);
#endif
  return sum;
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Unsigned bytes as vectors of int32, for one SIMD target.
#if defined(TILECAST_KERNELS_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_KERNELS_BYTES_INL_H
#undef TILECAST_KERNELS_BYTES_INL_H
#else
#define TILECAST_KERNELS_BYTES_INL_H
#endif

#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

using Ints = hn::Vec<IntTag>;
inline constexpr hn::Rebind<std::uint8_t, IntTag> kLaneBytes{};

TC_INLINE Ints as_ints(F x) { return hn::BitCast(kInts, x); }
TC_INLINE F as_floats(Ints x) { return hn::BitCast(kFloats, x); }

TC_INLINE Ints load_bytes(const std::uint8_t* row, Whole place) {
  return hn::PromoteTo(kInts, hn::LoadU(kLaneBytes, row + place.at));
}

TC_INLINE Ints load_bytes(const std::uint8_t* row, Partial place) {
#if HWY_TARGET == HWY_AVX3
  return hn::PromoteTo(
      kInts, hn::MaskedLoad(hn::FirstN(kLaneBytes, place.lanes), kLaneBytes, row + place.at));
#else
  std::array<std::uint8_t, kLanes> bytes{};
  std::copy_n(row + place.at, std::min(place.lanes, kLanes), bytes.data());
  return load_bytes(bytes.data(), Whole{0});
#endif
}

/// The lanes are from 0 to 255.
TC_INLINE void store_bytes(Ints x, std::uint8_t* row, Whole place) {
#if HWY_TARGET == HWY_AVX3
  _mm_storeu_si128(reinterpret_cast<__m128i*>(row + place.at),
                   _mm512_maskz_cvtepi32_epi8(~0, x.raw));
#else
  hn::StoreU(hn::DemoteTo(kLaneBytes, x), kLaneBytes, row + place.at);
#endif
}

TC_INLINE void store_bytes(Ints x, std::uint8_t* row, Partial place) {
#if HWY_TARGET == HWY_AVX3
  _mm512_mask_cvtepi32_storeu_epi8(row + place.at, first_lanes(place.lanes).raw, x.raw);
#else
  std::array<std::uint8_t, kLanes> bytes;
  store_bytes(x, bytes.data(), Whole{0});
  std::copy_n(bytes.data(), std::min(place.lanes, kLanes), row + place.at);
#endif
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The microkernel for float16 and bfloat16 weights, which are widened as they are loaded.
#include "base/half.h"
#include "kernels/narrow_weights.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel_half.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

template <class Half>
struct HalfWords : FloatWords {
  static constexpr int64_t kRowWords = kPanel / 2;
  static constexpr bool kEveryWidth = true;

  static HWY_INLINE F weights(const float* row, int64_t lane, int /*part*/) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
    // Highway's portable conversion loses infinities and NaN.
    std::array<float, kLanes> wide;
    const Half* halves = reinterpret_cast<const Half*>(row) + lane;
    for (int64_t i = 0; i < kLanes; ++i) wide[i] = static_cast<float>(halves[i]);
    return load(wide.data());
#else
    using Lane = std::conditional_t<std::is_same_v<Half, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Lane, FloatTag>(),
                                            reinterpret_cast<const Lane*>(row) + lane));
#endif
  }
};

template <class Half>
void widen(float* panels, const Tile& tile, int64_t rows) {
  for (int64_t column = 0; column < tile.columns; column += kPanel) {
    const float* panel = tile.b + column / kPanel * tile.panel_stride;
    for (int64_t at = 0; at < rows * kPanel; at += kLanes, panels += kLanes) {
      store(HalfWords<Half>::weights(panel, at, 0), panels);
    }
  }
}

template <class Half>
NarrowKernels kernels_for() {
  // Converting takes a fifth of a tile's time, and widening about as long as a tile.
  return {&Dots<HalfWords<Half>>::run, &widen<Half>, 8 * kTileRows};
}

NarrowKernels half_kernels(WeightFormat::Kind kind) {
  return kind == WeightFormat::Kind::float16 ? kernels_for<Float16>() : kernels_for<BFloat16>();
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

NarrowKernels half_kernels(WeightFormat::Kind kind) { return TC_DISPATCH(half_kernels)(kind); }

}  // namespace tilecast
#endif

// A loop that runs at the machine's peak, to measure that by.
#include "kernels/peak.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

void run_fmas(int64_t flops) {
  volatile float opaque = 0.5F;
  const F half = splat(opaque);
  std::array<F, kSumRegisters> sums;
  TC_UNROLL
  for (F& sum : sums) sum = splat(opaque);
  for (int64_t left = flops; left > 0; left -= 2 * kLanes * kSumRegisters) {
    TC_UNROLL
    for (F& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
  TC_UNROLL
  for (const F& sum : sums) opaque = sum_of_lanes(sum);
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

void run_fmas(std::int64_t flops) { TC_DISPATCH(run_fmas)(flops); }

}  // namespace tilecast
#endif

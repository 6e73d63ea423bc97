// Loops that run at the machine's peak and at its bandwidth, to measure those by.
#include "kernels/peak.h"

#include <cpuinfo.h>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

/// Applies `step(sum, operand)`, which multiplies and adds `products` times a lane, to as many
/// independent sums as a microkernel has.
template <class T>
HWY_INLINE void accumulate(int64_t flops, int64_t products, const auto& step) {
  const hn::ScalableTag<T> tag;
  volatile T opaque = 0;
  const auto operand = hn::Set(tag, opaque);
  std::array<hn::Vec<decltype(tag)>, kSumRegisters> sums;
  TC_UNROLL
  for (auto& sum : sums) sum = hn::Set(tag, opaque);
  const auto each_round = static_cast<int64_t>(2 * products * hn::Lanes(tag) * kSumRegisters);
  for (int64_t left = flops; left > 0; left -= each_round) {
    TC_UNROLL
    for (auto& sum : sums) step(sum, operand);
  }
  TC_UNROLL
  for (const auto& sum : sums) opaque = hn::GetLane(hn::SumOfLanes(tag, sum));
}

struct FloatStep {
  template <class V>
  HWY_INLINE void operator()(V& sum, V x) const {
    sum = hn::MulAdd(sum, x, x);
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
template <bool kFused>
struct Int16Step {
  template <class V>
  HWY_INLINE void operator()(V& sum, V x) const {
    if constexpr (kFused) {
      asm volatile("vpdpwssd %1, %1, %0" : "+v"(sum.raw) : "v"(x.raw));
    } else {
      V products;
      asm volatile("vpmaddwd %2, %2, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum.raw), "=&v"(products.raw)
                   : "v"(x.raw));
    }
  }
};
#endif

void run_fmas(int64_t flops, DType dtype) {
  if (dtype == DType::float64) return accumulate<double>(flops, 1, FloatStep());
#if HWY_TARGET == HWY_AVX3
  if (dtype == DType::int16 && cpuinfo_has_x86_avx512vnni())
    return accumulate<std::int32_t>(flops, 2, Int16Step<true>());
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (dtype == DType::int16) return accumulate<std::int32_t>(flops, 2, Int16Step<false>());
#endif
  accumulate<float>(flops, 1, FloatStep());
}

constexpr int kStreams = kStreamedFloats / 16;

void run_reads(const float* data, int64_t size, int64_t passes) {
  std::array<F, kStreams> sums;
  sums.fill(splat(0));
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (const float* at = data; at != data + size; at += kStreams * kLanes) {
      TC_UNROLL
      for (int i = 0; i < kStreams; ++i) sums[i] = sums[i] + load(at + i * kLanes);
    }
  }
  [[maybe_unused]] volatile float opaque = 0;
  TC_UNROLL
  for (const F& sum : sums) opaque = sum_of_lanes(sum);
}

void run_updates(float* data, int64_t size, int64_t passes) {
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (float* at = data; at != data + size; at += kStreams * kLanes) {
      TC_UNROLL
      for (int i = 0; i < kStreams; ++i) store(load(at + i * kLanes) + splat(1), at + i * kLanes);
    }
    // Keeps the compiler from joining two passes into one.
    asm volatile("" ::: "memory");
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

void run_fmas(std::int64_t flops, DType dtype) { TC_DISPATCH(run_fmas)(flops, dtype); }

void run_reads(const float* data, std::int64_t size, std::int64_t passes) {
  TC_DISPATCH(run_reads)(data, size, passes);
}

void run_updates(float* data, std::int64_t size, std::int64_t passes) {
  TC_DISPATCH(run_updates)(data, size, passes);
}

}  // namespace tilecast
#endif

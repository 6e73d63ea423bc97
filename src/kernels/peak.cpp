// Loops that run at the machine's peak and at its bandwidth, to measure those by.
#include "kernels/peak.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sums-inl.h"

#define TC_UNROLL_ALL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// Where Highway has one lane, the compiler vectorises the kernels by itself, 16 bytes wide. So do
// these loops, or the kernels would beat their limits.
template <class T>
struct Native {
  using Vector [[gnu::vector_size(std::max<std::size_t>(16, sizeof(F)))]] = T;
};

/// Makes the compiler forget what `x` holds, and take it for used.
template <class V>
HWY_INLINE V opaque(V x) {
  asm volatile("" : "+m"(x));
  return x;
}

/// Applies `step(sum, operand)`, which multiplies and adds `products` times a lane, to as many
/// independent sums as a microkernel has.
template <class T>
HWY_INLINE void accumulate(int64_t flops, int64_t products, const auto& step) {
  using V =
      std::conditional_t<kLanes == 1, typename Native<T>::Vector, hn::Vec<hn::ScalableTag<T>>>;
  const V operand = opaque(V{});
  std::array<V, kSumRegisters> sums;
  TC_UNROLL_ALL
  for (V& sum : sums) sum = opaque(V{});
  const int64_t each_round = 2 * products * (sizeof sums / sizeof(T));
  for (int64_t left = flops; left > 0; left -= each_round) {
    TC_UNROLL_ALL
    for (V& sum : sums) step(sum, operand);
  }
  TC_UNROLL_ALL
  for (const V& sum : sums) opaque(sum);
}

struct FloatStep {
  template <class V>
  HWY_INLINE void operator()(V& sum, V x) const {
    if constexpr (std::is_class_v<V>) {
      sum = hn::MulAdd(sum, x, x);
    } else {
      sum = sum * x + x;
    }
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
  if (dtype == DType::int16 && cpu().vnni) {
    return accumulate<std::int32_t>(flops, 2, Int16Step<true>());
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (dtype == DType::int16) return accumulate<std::int32_t>(flops, 2, Int16Step<false>());
#endif
  accumulate<float>(flops, 1, FloatStep());
}

using Floats = Native<float>::Vector;
constexpr int kStreams = kStreamedFloats / 16;

void run_reads(const float* data, int64_t size, int64_t passes) {
  // One run at a time leaves memory idle while the hardware's prefetcher starts on a new page.
  constexpr int kRuns = 4;
  constexpr int kStep = kStreams / kRuns;
  const auto* begin = reinterpret_cast<const Floats*>(data);
  const int64_t run = (reinterpret_cast<const Floats*>(data + size) - begin) / kRuns;
  std::array<Floats, kStreams> sums{};
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (const Floats* at = begin; at != begin + run; at += kStep) {
      TC_UNROLL_ALL
      for (int i = 0; i < kStreams; ++i) sums[i] += at[i / kStep * run + i % kStep];
    }
  }
  TC_UNROLL_ALL
  for (const Floats& sum : sums) opaque(sum);
}

void run_updates(float* data, int64_t size, int64_t passes) {
  const auto* end = reinterpret_cast<const Floats*>(data + size);
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (auto* at = reinterpret_cast<Floats*>(data); at != end; at += kStreams) {
      TC_UNROLL_ALL
      for (int i = 0; i < kStreams; ++i) at[i] += 1;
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

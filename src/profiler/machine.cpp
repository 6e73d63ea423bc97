// The machine's limits, by measurement.
#include "profiler/machine.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <map>

#include "base/cpu.h"
#include "base/memory.h"
#include "base/shared_lock.h"
#include "base/trace.h"
#include "kernels/peak.h"

namespace tilecast {
namespace {

/// Billions a second, where each thread's `work` does `amount`. Other processes can only slow a
/// trial down, so the best of several short ones is the limit.
double best_rate(int threads, int64_t amount, FunctionRef<void(int64_t thread)> work) {
  constexpr int kTrials = 8;
  int64_t best_ns = std::numeric_limits<int64_t>::max();
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t begin = now_ns();
    parallel_for(threads, threads, [&](int64_t task, int) { work(task); });
    best_ns = std::min(best_ns, now_ns() - begin);
  }
  return static_cast<double>(amount) * threads / static_cast<double>(best_ns);
}

double peak_gflops(int threads, DType dtype) {
  // A fifth of a millisecond on the fastest cores, against which a fork and join are nothing.
  const int64_t flops = cpu().isa == Isa::baseline ? 10'000'000 : 100'000'000;
  return best_rate(threads, flops, [&](int64_t) { run_fmas(flops, dtype); });
}

/// Each thread streams its own `bytes`, from `data` on: it reads them, and then updates them.
std::pair<double, double> bandwidths(int threads, std::byte* data, int64_t bytes) {
  constexpr int64_t kTrialBytes = 32 << 20;
  const int64_t floats = bytes / size_of(DType::float32) / kStreamedFloats * kStreamedFloats;
  const int64_t passes = ceil_div(kTrialBytes, bytes);
  const int64_t streamed = passes * floats * size_of(DType::float32);
  const auto own = [&](int64_t thread) { return reinterpret_cast<float*>(data) + thread * floats; };
  return {
      best_rate(threads, streamed, [&](int64_t i) { run_reads(own(i), floats, passes); }),
      best_rate(threads, 2 * streamed, [&](int64_t i) { run_updates(own(i), floats, passes); })};
}

MachineLimits measure(int threads) {
  // Each probe fills its level by half at most, and overflows the one before it.
  constexpr int64_t kMiB = 1 << 20;
  const Cpu& facts = cpu();
  const int64_t in_l3 =
      std::max(std::min(facts.l3_bytes / 4, 32 * kMiB) / threads, 2 * facts.l2_bytes);
  const int64_t in_memory =
      std::max(std::clamp(8 * facts.l3_bytes, 64 * kMiB, 512 * kMiB) / threads, 2 * in_l3);
  const std::array probes{facts.l1_bytes / 2, facts.l2_bytes / 2, in_l3, in_memory};

  const Block block = allocate_unpooled(in_memory * threads);
  parallel_for(threads, threads, [&](int64_t task, int) {
    std::memset(block.get() + task * in_memory, 0, in_memory);
  });
  MachineLimits limits{threads, peak_gflops(threads, DType::float32),
                       peak_gflops(threads, DType::float64), peak_gflops(threads, DType::int16)};
  for (int level = 0; level < count(probes); ++level) {
    const auto [reads, updates] = bandwidths(threads, block.get(), probes[level]);
    limits.read_gb_per_s[level] = reads;
    limits.gb_per_s[level] = std::max(reads, updates);
  }
  return limits;
}

}  // namespace

MachineLimits machine_limits(int threads) {
  static std::map<int, MachineLimits> known;
  if (const auto lock = lock_shared_state(); known.contains(threads)) return known[threads];
  // Threads beyond two a core would add nothing but the memory for their probes.
  MachineLimits limits = measure(std::min(threads, 2 * available_cores()));
  limits.threads = threads;
  const auto lock = lock_shared_state();
  return known[threads] = limits;
}

MemoryLevel level_holding(int64_t bytes, int threads) {
  const Cpu& facts = cpu();
  if (bytes <= threads * facts.l1_bytes) return MemoryLevel::l1;
  if (bytes <= threads * facts.l2_bytes) return MemoryLevel::l2;
  return bytes <= facts.l3_bytes ? MemoryLevel::l3 : MemoryLevel::memory;
}

int64_t peak_resident_bytes() {
  // getrusage would report the peak of the program that started this one, if that was higher.
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kib;
  return kib << 10;
}

}  // namespace tilecast

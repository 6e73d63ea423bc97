// From a recording and the machine's limits to floors and shares.
#include "profiler/analysis.h"

#include <map>

#include "base/text.h"

namespace tilecast {
namespace {

using Row = Recording::Row;

/// A kernel that is over sooner costs more to launch than to run.
constexpr double kLaunchBoundMs = 0.002;
constexpr int kCostliest = 5;

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// The time that `amount` takes at so many billions a second.
double ms_at(int64_t amount, double billions) {
  return ratio(static_cast<double>(amount), billions * 1e6);
}

/// Vector kernels compute in 32 or 64 bits, whatever they load and store.
double peak_of(const KernelProfile& kernel, const MachineLimits& limits) {
  if (kernel.device != Device::cpu && kernel.matrix) {
    if (kernel.algorithm.ends_with("tf32")) return limits.tf32_gflops;
    if (is_floating(kernel.compute) && size_of(kernel.compute) == 2) return 2 * limits.tf32_gflops;
  }
  // In pairs, two multiplications stand for three.
  const double gain = kernel.algorithm.ends_with("pairs") ? 1.5 : 1;
  if (kernel.matrix && kernel.compute == DType::int16) return gain * limits.int16_gflops;
  if (kernel.matrix && kernel.compute == DType::int8) return 2 * limits.int16_gflops;
  return size_of(kernel.compute) == 8 ? limits.float64_gflops : gain * limits.float32_gflops;
}

KernelProfile rate(const Row& row, const MachineLimits& limits, double inside_ms) {
  KernelProfile kernel = row.kernel;
  const std::vector<double> calls = row.call_ms.sorted();
  kernel.median_ms = percentile(calls, 0.5);
  kernel.spread_ms = spread_of(calls);
  kernel.share = ratio(kernel.time_ms, inside_ms);

  const double compute_ms = ms_at(kernel.flops, peak_of(kernel, limits));
  double memory_ms = 0;
  for (int level = 0; level < count(row.read); ++level) {
    const double ms = std::max(ms_at(row.read[level], limits.read_gb_per_s[level]),
                               ms_at(row.read[level] + row.written[level], limits.gb_per_s[level]));
    if (ms > memory_ms) {
      memory_ms = ms;
      kernel.level = static_cast<MemoryLevel>(level);
    }
  }
  kernel.floor_ms = std::max(compute_ms, memory_ms);
  kernel.peak_use = ratio(compute_ms, kernel.time_ms);
  kernel.bandwidth_use = ratio(memory_ms, kernel.time_ms);
  kernel.bound = !kernel.copy_cause.empty()          ? Wall::format
                 : kernel.median_ms < kLaunchBoundMs ? Wall::synchronisation
                 : compute_ms >= memory_ms           ? Wall::compute
                                                     : Wall::memory;
  return kernel;
}

void add_misses(std::optional<int64_t>& total, const std::optional<int64_t>& misses) {
  if (misses) total = total.value_or(0) + *misses;
}

void merge(Row& into, const Row& row) {
  KernelProfile& sum = into.kernel;
  const KernelProfile& kernel = row.kernel;
  sum.nodes.append_range(kernel.nodes);
  sum.calls += kernel.calls;
  sum.flops += kernel.flops;
  sum.bytes += kernel.bytes;
  sum.bytes_copied += kernel.bytes_copied;
  add_misses(sum.cache_misses, kernel.cache_misses);
  sum.time_ms += kernel.time_ms;
  sum.waiting_ms += kernel.waiting_ms;
  std::ranges::transform(into.read, row.read, into.read.begin(), std::plus());
  std::ranges::transform(into.written, row.written, into.written.begin(), std::plus());
  for (const double ms : row.call_ms.sorted()) into.call_ms.add(ms);
}

/// A model's layers repeat. What is worth tuning is the kernel that they all share.
std::vector<Row> group_equal(std::span<const Row> rows) {
  std::vector<Row> groups;
  std::map<std::string, int> places;
  for (const Row& row : rows) {
    const KernelProfile& k = row.kernel;
    const std::string key = fmt::format("{}|{}|{}|{}|{}|{}|{}", k.kernel, k.algorithm, k.operation,
                                        k.compute, k.copy_cause, row.threads, join(k.shapes));
    const auto [place, is_new] = places.try_emplace(key, count(groups));
    if (is_new) {
      groups.push_back(row);
    } else {
      merge(groups[place->second], row);
    }
  }
  return groups;
}

/// The share of the peak that the matrix kernels, or the others with arithmetic, reached.
double unit_use(std::span<const KernelProfile> kernels, bool matrix) {
  double at_peak_ms = 0;
  double ms = 0;
  for (const KernelProfile& kernel : kernels) {
    if (kernel.matrix != matrix || kernel.flops == 0) continue;
    at_peak_ms += kernel.peak_use * kernel.time_ms;
    ms += kernel.time_ms;
  }
  return ratio(at_peak_ms, ms);
}

/// Lays each moment inside the library at one wall. A layout copy is to blame for its waits too.
void add_totals(ProfileReport& report, double inside_ms) {
  const auto blame = [&](Wall wall, double ms) {
    report.wall_shares[static_cast<int>(wall)] += ratio(ms, inside_ms);
  };
  blame(Wall::synchronisation, report.gap_ms);
  for (const KernelProfile& kernel : report.kernels) {
    report.flops += kernel.flops;
    report.bytes += kernel.bytes;
    report.bytes_copied += kernel.bytes_copied;
    report.waiting_ms += kernel.waiting_ms;
    add_misses(report.cache_misses, kernel.cache_misses);
    if (kernel.bound == Wall::format) {
      blame(Wall::format, kernel.time_ms);
      continue;
    }
    blame(Wall::synchronisation, kernel.waiting_ms);
    blame(kernel.bound, kernel.time_ms - kernel.waiting_ms);
    report.computing_share += ratio(kernel.time_ms - kernel.waiting_ms, inside_ms);
  }
  report.matrix_use = unit_use(report.kernels, true);
  report.vector_use = unit_use(report.kernels, false);
}

}  // namespace

ProfileReport analyse(const Recording& recording, LimitsFor limits_for,
                      MachineLimits (*limits_of_gpu)()) {
  ProfileReport report = recording.totals;
  for (const Row& row : recording.rows) report.kernel_ms += row.kernel.time_ms;
  const double inside_ms = report.kernel_ms + report.gap_ms;
  report.outside_ms = std::max(report.wall_ms - inside_ms, 0.0);
  if (recording.rows.empty()) return report;

  const auto limits_of = [&](const Row& row) {
    return row.kernel.device == Device::cpu ? limits_for(row.threads) : limits_of_gpu();
  };
  const auto rate_all = [&](std::span<const Row> rows) {
    std::vector<KernelProfile> kernels;
    for (const Row& row : rows) kernels.push_back(rate(row, limits_of(row), inside_ms));
    return kernels;
  };
  report.limits = limits_of(*std::ranges::max_element(recording.rows, {}, [](const Row& row) {
    return std::pair(row.kernel.device, row.threads);
  }));
  report.kernels = rate_all(recording.rows);
  add_totals(report, inside_ms);

  std::vector<KernelProfile> groups = rate_all(group_equal(recording.rows));
  std::ranges::sort(groups, std::greater(), &KernelProfile::time_ms);
  report.costliest.assign(groups.begin(), groups.begin() + std::min(kCostliest, count(groups)));
  report.verdict = judge(report, groups);
  return report;
}

}  // namespace tilecast

// A profile for a terminal.
#include "base/cpu.h"
#include "base/text.h"
#include "profiler/columns.h"
#include "profiler/reports.h"
#include "profiler/wording.h"

namespace tilecast {
namespace {

std::string machine(const MachineLimits& limits) {
  if (!limits.gpu.empty()) {
    return entry(
        "Machine",
        fmt::format("{}: {:.0f} GFLOP/s in float32, {:.0f} in TF32, {:.0f} GB/s", limits.gpu,
                    limits.float32_gflops, limits.tf32_gflops, limits.gb_per_s.back()));
  }
  std::vector<std::string> levels;
  levels.reserve(limits.gb_per_s.size());
  for (int i = 0; i < count(limits.gb_per_s); ++i) {
    levels.push_back(fmt::format("{} {:.0f} ({:.0f})", to_string(static_cast<MemoryLevel>(i)),
                                 limits.read_gb_per_s[i], limits.gb_per_s[i]));
  }
  return entry("Machine", fmt::format("{}, {}, {} thread{}: {:.0f} GFLOP/s in float32", cpu().name,
                                      isa_name(cpu().isa), limits.threads,
                                      limits.threads > 1 ? "s" : "", limits.float32_gflops)) +
         entry("Bandwidth", "GB/s read (and written): " + join(levels));
}

std::string summary(const ProfileReport& r) {
  const double inside_ms = r.kernel_ms + r.gap_ms;
  const std::string misses =
      r.cache_misses ? fmt::format(", with {} last-level cache misses", *r.cache_misses) : "";
  return entry("Time", fmt::format("{} = {} in kernels + {} in gaps + {} outside, over {} call{}",
                                   duration(r.wall_ms), duration(r.kernel_ms), duration(r.gap_ms),
                                   duration(r.outside_ms), r.calls, r.calls == 1 ? "" : "s")) +
         entry("Computing", percent(r.computing_share) + " of the time") +
         entry("Moved", fmt::format("{}{}; {} copied for layout alone", byte_size(r.bytes), misses,
                                    byte_size(r.bytes_copied))) +
         entry("Units", fmt::format("matrix {} of the peak, vector {}", percent(r.matrix_use),
                                    percent(r.vector_use))) +
         entry("Waiting",
               fmt::format("{} between kernels, {} inside them", percent(r.gap_ms / inside_ms),
                           percent(r.waiting_ms / inside_ms))) +
         entry("Memory", fmt::format("arena {}, peak allocated {}, peak resident {}",
                                     byte_size(r.arena_bytes), byte_size(r.peak_allocated_bytes),
                                     byte_size(r.peak_resident_bytes))) +
         entry("Plan cache", fmt::format("{} hits, {} misses", r.plan_hits, r.plan_misses));
}

std::string bound_name(const KernelProfile& k) {
  if (k.bound == Wall::synchronisation) return "launch";
  return k.bound == Wall::memory ? to_string(k.level) : to_string(k.bound);
}

std::string place_of(const KernelProfile& k) {
  return k.nodes.empty() ? k.operation : first_of(k.nodes);
}

std::string kernel_table(std::string_view title, std::span<const KernelProfile> kernels) {
  Columns table({">share", ">calls", ">each", ">floor", ">GFLOP/s", ">GB/s", "bound", "kernel",
                 "shapes", "where"});
  for (const KernelProfile& k : kernels) {
    const auto calls = static_cast<double>(k.calls);
    const auto rate = [&](int64_t amount) {
      const double billions = static_cast<double>(amount) / k.time_ms * 1e-6;
      return amount == 0 ? "-" : fmt::format("{:.{}f}", billions, billions < 10 ? 1 : 0);
    };
    table.add({percent(k.share), std::to_string(k.calls), duration(k.time_ms / calls),
               duration(k.floor_ms / calls), rate(k.flops), rate(k.bytes), bound_name(k),
               kernel_label(k), signature(k.shapes, k.nodes.empty() ? 2 : 1), place_of(k)});
  }
  return fmt::format("\n{}\n{}", title, table.text());
}

/// At most `most`, slowest first.
std::vector<KernelProfile> slowest(std::vector<KernelProfile> kernels, int most) {
  std::ranges::sort(kernels, std::greater(), &KernelProfile::time_ms);
  kernels.resize(std::min(count(kernels), most));
  return kernels;
}

std::string copies(const ProfileReport& report, int rows) {
  std::vector<KernelProfile> all = report.kernels;
  std::erase_if(all, [](const KernelProfile& k) { return k.copy_cause.empty(); });
  if (all.empty()) return {};
  Columns table({">share", ">calls", ">bytes", "cause", "shapes", "where"});
  for (const KernelProfile& k : slowest(all, rows)) {
    table.add({percent(k.share), std::to_string(k.calls), std::to_string(k.bytes_copied),
               k.copy_cause, signature(k.shapes, 1), place_of(k)});
  }
  const int others = count(all) - rows;
  return fmt::format("\nCopies for layout alone\n{}{}", table.text(),
                     others > 0 ? fmt::format("  and {} more\n", others) : "");
}

}  // namespace

std::string as_table(const ProfileReport& report, int rows) {
  check(rows >= 0, "rows is {}, but may not be negative", rows);
  if (!report.verdict) {
    return fmt::format("No kernel ran in {}, and nothing was copied.\n", duration(report.wall_ms));
  }
  std::string text = machine(report.limits) + summary(report);
  // Rows that would only repeat the costliest are left out.
  if (rows > 0 && report.kernels.size() > report.costliest.size()) {
    const std::vector<KernelProfile> shown = slowest(report.kernels, rows);
    text += kernel_table(
        fmt::format("Kernels: the slowest {} of {}", shown.size(), report.kernels.size()), shown);
  }
  double share = 0;
  for (const KernelProfile& kernel : report.costliest) share += kernel.share;
  const auto& [wall, evidence, advice] = *report.verdict;
  return text + copies(report, std::max(rows, count(report.costliest))) +
         kernel_table(
             fmt::format("The costliest, with equal kernels taken together: {} of the time",
                         percent(share)),
             report.costliest) +
         "\n" + entry("Verdict", fmt::format("The run is {}. {}", headline(wall), evidence)) +
         entry("Try next", advice);
}

}  // namespace tilecast

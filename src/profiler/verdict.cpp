// The verdict on a profile: its wall, the figures that show it, and the next thing to try.
#include "base/text.h"
#include "profiler/analysis.h"
#include "profiler/wording.h"

namespace tilecast {
namespace {

/// Tuned matrix kernels reach 80 to 95% of the peak, and streaming ones over half the bandwidth.
constexpr double kNearPeak = 0.7;
constexpr double kLowBandwidth = 0.25;

std::string name_of(const KernelProfile& kernel) {
  return kernel.nodes.empty() ? fmt::format("{} ({})", kernel.kernel, kernel.operation)
                              : fmt::format("{} at {}", kernel.kernel, escaped(kernel.nodes[0]));
}

Verdict compute_bound(const std::string& share, const KernelProfile& top) {
  Verdict verdict{
      Wall::compute,
      fmt::format("{} of the time goes to arithmetic. Its costliest kernel, {}, runs at {} of the "
                  "{} peak.",
                  share, name_of(top), percent(top.peak_use), top.compute)};
  if (!top.matrix) {
    verdict.advice =
        "This is not a matrix kernel: look for a cheaper formula, or apply it to "
        "fewer elements.";
  } else if (top.peak_use < kNearPeak) {
    verdict.advice =
        "Give this kernel larger matrices, by batching inputs, so that its tiles "
        "fill and each weight is used more often.";
  } else if (top.compute == DType::float32) {
    verdict.advice =
        "Only less arithmetic or more cores will help: try precision \"fast\" and "
        "check it with `tilecast compare`, or shorten the inputs.";
  } else {
    verdict.advice =
        "Only less arithmetic or more cores will help: shorten the inputs, or take a "
        "smaller model.";
  }
  return verdict;
}

Verdict memory_wall(const std::string& share, const KernelProfile& top) {
  Verdict verdict{
      Wall::memory,
      fmt::format("{} of the time goes to moving data. Its costliest kernel, {}, uses {} of the "
                  "{} bandwidth.",
                  share, name_of(top), percent(top.bandwidth_use), to_string(top.level))};
  if (top.operation == "transfer") {
    verdict.advice = "The bus is far slower than the GPU's memory: keep the data on the GPU.";
  } else if (top.matrix) {
    verdict.advice = "Batch inputs, so that each weight is read once for many rows.";
  } else if (top.bandwidth_use < kLowBandwidth) {
    verdict.advice =
        "So little bandwidth means scattered access: sort the indices, or put the "
        "axis that is read whole innermost.";
  } else {
    verdict.advice =
        "Move fewer bytes: fuse neighbouring operators, store a narrower dtype, or "
        "work in pieces that fit the cache.";
  }
  return verdict;
}

Verdict synchronisation_wall(const std::string& share, const ProfileReport& report) {
  int64_t kernels = 0;
  for (const KernelProfile& kernel : report.kernels) kernels += kernel.calls;
  Verdict verdict{
      Wall::synchronisation,
      fmt::format("{} of the time goes to launching kernels and to waiting: {} between kernels and "
                  "{} inside them, over {} launches of {} on average.",
                  share, duration(report.gap_ms), duration(report.waiting_ms), kernels,
                  duration(report.kernel_ms / static_cast<double>(kernels)))};
  if (report.gap_ms > report.kernel_ms && report.plan_misses > report.plan_hits) {
    verdict.advice = "Most calls had to plan a new shape: warm up first, or use fewer shapes.";
  } else if (report.limits.threads > 1 && report.waiting_ms > report.gap_ms) {
    verdict.advice =
        "The threads have too little to share, or their cores are busy: batch inputs, "
        "or give each caller one thread.";
  } else {
    verdict.advice = "Do more in each kernel: batch inputs, or fuse small operators into one.";
  }
  return verdict;
}

Verdict format_wall(const std::string& share, const ProfileReport& report,
                    const KernelProfile& top) {
  return {
      Wall::format,
      fmt::format("{} of the time goes to copying {} for layout alone. The costliest is {}: {}.",
                  share, byte_size(report.bytes_copied), name_of(top), top.copy_cause),
      "Keep the data in one layout: drop the transpose before that copy, or pass the view on "
      "as it is, since kernels read strides."};
}

}  // namespace

Verdict judge(const ProfileReport& report, std::span<const KernelProfile> groups) {
  const auto* largest = std::ranges::max_element(report.wall_shares);
  const auto wall = static_cast<Wall>(largest - report.wall_shares.begin());
  const std::string share = percent(*largest);
  // Grouping may move a kernel that is close to two floors from one to the other.
  const auto found = std::ranges::find(groups, wall, &KernelProfile::bound);
  const KernelProfile& top = found != groups.end() ? *found : groups.front();
  switch (wall) {
    case Wall::compute: return compute_bound(share, top);
    case Wall::memory: return memory_wall(share, top);
    case Wall::format: return format_wall(share, report, top);
    case Wall::synchronisation: break;
  }
  return synchronisation_wall(share, report);
}

}  // namespace tilecast

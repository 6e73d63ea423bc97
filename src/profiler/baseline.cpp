// Comparing timings with those of an earlier run.
#include "profiler/baseline.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "base/integers.h"

namespace tilecast {
namespace {

/// For each kernel, the first of those that it is linked to through shared nodes.
std::vector<int> link_by_nodes(std::span<const KernelTiming> kernels) {
  std::vector<int> leader(kernels.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](int kernel) {
    while (leader[kernel] != kernel) kernel = leader[kernel] = leader[leader[kernel]];
    return kernel;
  };
  std::map<std::string, int> first_with;
  for (int i = 0; i < count(kernels); ++i) {
    const KernelTiming& kernel = kernels[i];
    for (const auto& name : kernel.nodes.empty() ? std::vector{kernel.kernel} : kernel.nodes) {
      const int ours = find(i);
      const int theirs = find(first_with.try_emplace(name, i).first->second);
      leader[std::max(ours, theirs)] = std::min(ours, theirs);
    }
  }
  for (int i = 0; i < count(kernels); ++i) leader[i] = find(i);
  return leader;
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (!std::ranges::contains(names, name)) names.push_back(name);
}

}  // namespace

std::string to_string(Change change) {
  constexpr std::array kNames{"within noise", "faster", "slower"};
  return kNames.at(static_cast<std::size_t>(change));
}

// The spread of single runs serves, and not the far smaller error of their median: two processes
// differ in clock rate and page placement, which no number of runs averages out.
Change change_between(const Timing& before, const Timing& after) {
  constexpr double kDeviations = 3;
  constexpr double kSmallestShare = 0.03;
  const double noise = std::max(kDeviations * std::hypot(before.spread_ms, after.spread_ms),
                                kSmallestShare * before.ms);
  if (std::abs(after.ms - before.ms) <= noise) return Change::none;
  return after.ms < before.ms ? Change::faster : Change::slower;
}

std::vector<KernelPair> pair_kernels(std::span<const KernelTiming> before,
                                     std::span<const KernelTiming> after) {
  std::vector<KernelTiming> all(before.begin(), before.end());
  all.append_range(after);
  const std::vector<int> leaders = link_by_nodes(all);

  std::vector<KernelPair> pairs(all.size());
  for (int i = 0; i < count(all); ++i) {
    KernelPair& pair = pairs[leaders[i]];
    KernelPair::Side& side = i < count(before) ? pair.before : pair.after;
    for (const std::string& node : all[i].nodes) add_once(pair.nodes, node);
    add_once(side.kernels, all[i].kernel);
    side.time = {side.time.ms + all[i].time.ms,
                 std::hypot(side.time.spread_ms, all[i].time.spread_ms)};
  }
  std::erase_if(pairs, [](const KernelPair& pair) {
    return pair.before.kernels.empty() && pair.after.kernels.empty();
  });
  std::ranges::sort(pairs, std::greater(), [](const KernelPair& pair) {
    return std::abs(pair.after.time.ms - pair.before.time.ms);
  });
  return pairs;
}

}  // namespace tilecast

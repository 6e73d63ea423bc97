// Comparing timings with those of an earlier run.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tilecast {

struct Timing {
  double ms = 0;
  double spread_ms = 0;  ///< Its standard deviation from run to run.
};

/// What one run of a model spends in one kernel.
struct KernelTiming {
  std::string kernel;
  std::vector<std::string> nodes;
  Timing time;
};

enum class Change : std::uint8_t { none, faster, slower };
std::string to_string(Change change);

/// `none` unless the difference stands out from the noise of both.
Change change_between(const Timing& before, const Timing& after);

/// The kernels of two runs that do the work of the same nodes, however those were fused.
struct KernelPair {
  struct Side {
    std::vector<std::string> kernels;
    Timing time;
  };

  std::vector<std::string> nodes;
  Side before, after;
};

/// The largest difference first.
std::vector<KernelPair> pair_kernels(std::span<const KernelTiming> before,
                                     std::span<const KernelTiming> after);

}  // namespace tilecast

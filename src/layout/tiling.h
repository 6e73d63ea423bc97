// Loops that were set by hand, for the strided loop or the matrix engine to follow.
#pragma once

#include <tilecast/dims.h>

#include <optional>

#include "base/check.h"

namespace tilecast {

/// Loops, outermost first. An axis that is split has several, whose steps fall to 1. The last is
/// the one that vectors run along. With no loops, the kernel chooses for itself.
struct Tiling {
  Dims axes;  ///< Counted from the end, so that -1 is the last.
  Dims steps;
  std::int64_t parallel = -1;  ///< The loops up to this one are dealt among the threads.
  std::int64_t prefetch = -1;  ///< 1 to fetch the next tile during this one, 0 not to.

  bool empty() const { return axes.empty(); }

  /// The step of the innermost loop that walks `axis` in tiles, if it is split.
  std::optional<std::int64_t> tile(std::int64_t axis) const {
    for (int loop = axes.size() - 1; loop >= 0; --loop) {
      if (axes[loop] == axis && steps[loop] > 1) return steps[loop];
    }
    return std::nullopt;
  }

  /// Throws unless it can be followed, as one from a file may not.
  void check_valid() const {
    constexpr std::int64_t kLongestStep = std::int64_t{1} << 40;
    bool valid = axes.size() == steps.size() && -1 <= parallel && parallel < axes.size();
    for (int loop = 0; valid && loop < axes.size(); ++loop) {
      valid = -kMaxRank <= axes[loop] && axes[loop] < 0 && 0 < steps[loop] &&
              steps[loop] <= kLongestStep;
    }
    check(valid, "there are no loops over axes {} with steps {}", axes, steps);
  }

  /// For an operator's `attributes`.
  void attributes(auto& visit) {
    visit("loop_axes", axes);
    visit("loop_steps", steps);
    visit("parallel_loop", parallel);
    visit("prefetch", prefetch);
  }
};

}  // namespace tilecast

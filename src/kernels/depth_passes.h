// How a product's depth is cut into passes whose weights fit in the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/window_rows.h"

namespace tilecast {

/// This pass's part of B and the next take 192 KiB each, and fit in a 512 KiB L2 together.
inline constexpr int64_t kPassDepth = WindowRows::kMaxDepth;

struct Pass {
  Range taps;
  Range depth;  ///< Within each tap.
  int64_t first_b_row;

  int64_t b_rows() const { return taps.size() * depth.size(); }
  /// Its share of the first `words` of the depth.
  int64_t share_of(int64_t words) const {
    return std::clamp<int64_t>(words - depth.begin, 0, depth.size());
  }
};

/// Passes cut the depth at multiples of `unit`.
inline std::vector<Pass> plan_passes(int64_t taps, int64_t depth, int64_t unit,
                                     int64_t most = kPassDepth) {
  const int64_t most_taps =
      std::clamp<int64_t>(kPassDepth / std::max<int64_t>(depth, 1), 1, WindowRows::kMaxTaps);
  const int64_t tap_parts = std::max<int64_t>(1, ceil_div(taps, most_taps));
  const int64_t units = ceil_div(depth, unit);
  const int64_t depth_parts = std::max<int64_t>(1, ceil_div(units, (most + unit / 2) / unit));
  std::vector<Pass> passes;
  for (int64_t i = 0; i < tap_parts; ++i) {
    for (int64_t j = 0; j < depth_parts; ++j) {
      const Range tap_range = even_part(taps, tap_parts, i);
      const Range part = even_part(units, depth_parts, j);
      const Range depth_range{part.begin * unit, std::min(part.end * unit, depth)};
      passes.push_back({tap_range, depth_range, tap_range.begin * depth + depth_range.begin});
    }
  }
  return passes;
}

}  // namespace tilecast

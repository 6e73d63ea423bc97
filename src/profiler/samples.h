// A bounded sample of timings, and statistics that outliers do not move.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/integers.h"

namespace tilecast {

/// The nearest-rank percentile of sorted values, for a `share` above 0.
inline double percentile(std::span<const double> sorted, double share) {
  return sorted[static_cast<std::size_t>(std::ceil(share * count(sorted))) - 1];
}

/// The standard deviation of a normal distribution with the same quartiles.
inline double spread_of(std::span<const double> sorted) {
  constexpr double kQuartileRange = 1.349;
  return (percentile(sorted, 0.75) - percentile(sorted, 0.25)) / kQuartileRange;
}

/// Keeps evenly spaced values of a series, however long it grows.
class Samples {
 public:
  static constexpr int kMost = 64;

  void add(double value) {
    if (seen_++ % step_ != 0) return;
    if (count(values_) == kMost) {
      for (int i = 0; i < kMost / 2; ++i) values_[i] = values_[2 * static_cast<std::size_t>(i)];
      values_.resize(kMost / 2);
      step_ *= 2;
    }
    values_.push_back(value);
  }

  std::vector<double> sorted() const {
    std::vector<double> values = values_;
    std::ranges::sort(values);
    return values;
  }

 private:
  std::vector<double> values_;
  int64_t seen_ = 0;
  int64_t step_ = 1;
};

}  // namespace tilecast

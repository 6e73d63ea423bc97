// Each result as a sum or a maximum of taps that are listed axis by axis: pooling, interpolation
// and the overlapping of a transposed convolution's patches.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include <vector>

#include "kernels/kernel.h"

namespace tilecast {

/// For each position on an axis of the result, the positions of the input that it is made from.
struct Taps {
  std::vector<int64_t> starts{0};  ///< Of each result's taps, and then their end.
  std::vector<int64_t> positions;
  std::vector<double> weights;  ///< Never 0.
  std::vector<double> divisors;

  int64_t results() const { return std::ssize(divisors); }
  Range of(int64_t result) const { return {starts[result], starts[result + 1]}; }

  void add(int64_t position, double weight = 1) {
    positions.push_back(position);
    weights.push_back(weight);
  }
  /// Closes the list of one result.
  void finish(double divisor = 1) {
    starts.push_back(std::ssize(positions));
    divisors.push_back(divisor);
  }
};

enum class Blend : std::uint8_t {
  sum,      ///< Weighted.
  average,  ///< The same, over the product of the axes' divisors.
  maximum,  ///< NaN propagates.
};

inline constexpr int64_t kLeastSpacedDepth = 16;

struct Resampling {
  Blend blend;
  /// Without gaps, unless its innermost axis is kept and has at least kLeastSpacedDepth elements.
  /// Then the runs along that axis may be evenly spaced.
  Layout out;
  Layout in;
  std::vector<Taps> taps;  ///< For each axis. One without results is kept as it is.
  /// Whether all of `in` may be read. If not, only the taps are.
  bool separable = true;
};

/// `dtype` is float32 or float64.
Kernel resample_kernel(std::string_view name, DType dtype, const Resampling& resampling);

}  // namespace tilecast

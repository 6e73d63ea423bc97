// Max and average pooling, by a window or to a size.
#pragma once

#include "ops/window.h"

namespace tilecast {

/// The result is channels-last if the input is. NaN propagates.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  static constexpr bool kFloat32 = true;
  enum class Kind : std::uint8_t { max, average, average_with_padding, sum };
  Kind kind = Kind::max;
  Dims kernel;
  Window window;

  void attributes(Attributes& visit) {
    visit("kind", kind, Kind::sum);
    visit("kernel", kernel);
    window.attributes(visit);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int /*input*/, int rank, const Dims& /*order*/) { return channels_last(rank); }
};

/// Pools the last axes to `sizes`. Result i of n covers the elements from floor(i / n) to
/// ceil((i + 1) / n) of the way along its axis.
struct AdaptivePool {
  static constexpr std::string_view kName = "AdaptivePool";
  bool averages = true;
  Dims sizes;

  void attributes(Attributes& visit) {
    visit("averages", averages);
    visit("sizes", sizes);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

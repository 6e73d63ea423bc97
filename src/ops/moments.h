// The statistics of an instance norm, which an elementwise operator then applies.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Of images [batch, channels, spatial...], gives [batch, 2 * channels, 1...]: the mean of each
/// channel, and then the inverse of each one's standard deviation.
struct Moments {
  static constexpr std::string_view kName = "Moments";
  double epsilon = 0;

  void attributes(Attributes& visit) { visit("epsilon", epsilon); }
  static void infer(Inference& in);
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

// Operators that rescale each row by its own statistics.
#pragma once

#include "ops/op.h"

namespace tilecast {

struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  static constexpr bool kFloat32 = true;
  int64_t axis = -1;
  bool logarithm = false;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("logarithm", logarithm);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Layer or RMS normalisation over the axes from `axis` on. Inputs: data, and optionally a scale
/// and then a shift, which broadcast against the result.
struct Normalize {
  static constexpr std::string_view kName = "Normalize";
  static constexpr bool kFloat32 = true;
  int64_t axis = -1;
  double epsilon = 1e-5;
  bool centers = true;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("epsilon", epsilon);
    visit("centers", centers);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

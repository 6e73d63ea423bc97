// Operators that rescale each row by its own statistics.
#pragma once

#include "layout/axes.h"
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
  int whole_axes(const Inference& in, int /*input*/) const {
    return in.rank(0) - normalize_axis(axis, in.rank(0));
  }
};

/// Layer or RMS normalisation over the axes from `axis` on. Inputs: data, and optionally a scale
/// and then a shift, which broadcast against the result.
struct Normalize {
  static constexpr std::string_view kName = "Normalize";
  static constexpr bool kFloat32 = true;
  int64_t axis = -1;
  double epsilon = 1e-5;
  bool centers = true;
  bool adds = false;  ///< Whether a last input, a residual, is added to the data first.

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("epsilon", epsilon);
    visit("centers", centers);
    visit("adds", adds);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  int whole_axes(const Inference& in, int /*input*/) const {
    return in.rank(0) - normalize_axis(axis, in.rank(0));
  }
};

}  // namespace tilecast

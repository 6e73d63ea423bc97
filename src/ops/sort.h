// Sorting along an axis.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// The int64 positions that sort along `axis`. Inputs: data, and optionally how many of the first
/// to keep. Equal elements keep their order, and NaN is the largest value.
struct ArgSort {
  static constexpr std::string_view kName = "ArgSort";
  int64_t axis = -1;
  bool descending = false;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("descending", descending);
  }
  static bool reads_value(int input) { return input == 1; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

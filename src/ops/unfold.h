// Sliding windows along an axis, as a view.
#pragma once

#include "ops/views.h"

namespace tilecast {

/// `axis` counts windows of `size` elements that start `step` apart, and a new last axis runs
/// through each.
struct Unfold : ViewOfFirstInput {
  static constexpr std::string_view kName = "Unfold";
  int64_t axis = 0;
  int64_t size = 1;
  int64_t step = 1;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("size", size);
    visit("step", step);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

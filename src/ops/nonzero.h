// The places of the true elements.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Inputs: bools, and how many of them are true. Gives int64 [axes, count], in row-major order.
struct NonZero {
  static constexpr std::string_view kName = "NonZero";
  static bool reads_value(int input) { return input == 1; }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

}  // namespace tilecast

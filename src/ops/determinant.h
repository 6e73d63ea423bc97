// Determinants.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Of float64 matrices [..., n, n].
struct Determinant {
  static constexpr std::string_view kName = "Determinant";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

}  // namespace tilecast

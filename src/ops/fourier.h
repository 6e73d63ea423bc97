// The discrete Fourier transform.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Of float32 or float64 signals [..., parts, length], whose parts are the real and perhaps the
/// imaginary one. Gives [..., 2, length], unscaled.
struct Fourier {
  static constexpr std::string_view kName = "Fourier";
  bool inverse = false;

  void attributes(Attributes& visit) { visit("inverse", inverse); }
  static void infer(Inference& in);
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

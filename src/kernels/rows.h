// Kernels that treat each contiguous row of float32 by itself: softmax and normalisation.
#pragma once

#include <tilecast/layout.h>

#include "kernels/kernel.h"

namespace tilecast {

// Both kernels take layouts of one shape whose last axis is contiguous, and may run in place.

Kernel softmax_kernel(const Layout& out, const Layout& in, bool logarithm);

struct Normalization {
  float epsilon;
  bool centers;                    ///< Whether the mean is taken off first.
  bool scales;                     ///< Whether a contiguous row of factors follows the input.
  bool shifts;                     ///< Whether a contiguous row of terms follows that.
  std::optional<Layout> residual;  ///< Of a last operand, which is added to the input first.
};

Kernel normalize_kernel(const Layout& out, const Layout& in, const Normalization& normalization);

}  // namespace tilecast

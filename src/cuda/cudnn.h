// Convolution and attention by cuDNN.
#pragma once

#include <optional>

#include "cuda/launch.h"
#include "kernels/attention.h"
#include "kernels/window_rows.h"

namespace tilecast::cuda {

/// All are float32, and dense with channels last. The window pads both ends alike.
struct Convolution {
  Layout out, image, filters;
  WindowGeometry window;
  bool tensor_cores = false;  ///< Whether the factors may be rounded to TF32.
};

Kernel convolution_kernel(Convolution convolution);

/// softmax(Q K scale) V for 16-bit floats with two batch axes, if cuDNN has an engine for these
/// layouts. `make_other` stands in for it where an operand's address is not aligned.
std::optional<Kernel> fused_attention_kernel(const AttentionLayouts& layouts, DType dtype,
                                             float scale, std::function<Launcher()> make_other);

}  // namespace tilecast::cuda

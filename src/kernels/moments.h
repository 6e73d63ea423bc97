// The mean and the spread of each channel of images whose channels lie side by side.
#pragma once

#include <tilecast/layout.h>

#include "kernels/kernel.h"

namespace tilecast {

// `pixels` is [images, pixels, channels], with a last stride of 1. The first kernel reads it a
// block at a time, and the second joins what the first found.

/// The shape of the dense float32 value between the two.
Dims block_moments_shape(const Layout& pixels);
Kernel block_moments_kernel(const Layout& pixels);
/// Writes [images, 2, channels]: the means, and 1 / sqrt(variance + epsilon).
Kernel join_moments_kernel(const Layout& pixels, double epsilon);

}  // namespace tilecast

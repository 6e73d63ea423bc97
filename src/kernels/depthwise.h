// Depthwise convolution of images with the usual windows. The matrix engine takes the others.
#pragma once

#include <vector>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/window_rows.h"

namespace tilecast {

/// The kernel's operands are C, the image, the filters in panels and the extras.
struct Depthwise {
  Layout image;  ///< With contiguous channels.
  WindowGeometry window;
  Layout c;                    ///< [1, pixels, channels]
  std::vector<Layout> extras;  ///< Likewise.
};

bool has_depthwise_kernel(const WindowGeometry& window);

Kernel depthwise_kernel(Depthwise depthwise, Epilogue epilogue, int threads);

}  // namespace tilecast

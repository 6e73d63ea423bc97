// Convolution of images where each result reads few channels: depthwise, narrow groups and stems.
// The matrix engine takes the windows and the widths that this kernel lacks.
#pragma once

#include <vector>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/sliding_band.h"
#include "kernels/window_rows.h"

namespace tilecast {

/// The kernel's operands are C, the image, the filters and the extras. The filters of all groups
/// are the columns of one matrix in panels, whose rows go by channel and then by tap.
struct SlidingConv {
  Layout image;  ///< With contiguous channels, if there are several groups.
  WindowGeometry window;
  Group group;
  Layout c;                    ///< [1, pixels, channels]
  std::vector<Layout> extras;  ///< Likewise.
};

bool has_sliding_kernel(const WindowGeometry& window, Group group);

Kernel sliding_kernel(SlidingConv conv, Epilogue epilogue, int threads);

}  // namespace tilecast

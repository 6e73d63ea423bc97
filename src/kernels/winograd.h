// Winograd convolution for 3 by 3 filters with a stride of 1.
#pragma once

#include <vector>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/window_rows.h"

namespace tilecast {

struct WinogradForm {
  int64_t m = 0;       ///< The side of the output tile, 2 or 4; or 0 for the direct convolution.
  bool int16 = false;  ///< Whether the transformed operands are quantised, which only 2 can bear.
};

/// The form in which a convolution of `image`, [images, channels, height, width], costs least. It
/// depends on the shapes and the CPU. Filters that are not `constant` are transformed in every run.
WinogradForm best_winograd_form(const Dims& image, const WindowGeometry& window, int64_t columns,
                                bool constant, bool may_quantize);

/// From [panels, 9 * channels, kPanel] to [panels, positions, channels, kPanel].
Kernel winograd_filter_kernel(int64_t m, int64_t panels, int64_t channels);

/// The kernel's operands are C, the image, the transformed filters, the extras, the plain filters
/// in panels, and the size of each input channel's largest weight. Quantised filters have been
/// divided by that.
struct Winograd {
  WinogradForm form;
  Layout image;  ///< With contiguous channels.
  WindowGeometry window;
  Layout c;                    ///< [1, pixels, columns]
  std::vector<Layout> extras;  ///< Likewise.
  bool prefetches = true;
};

Kernel winograd_kernel(Winograd winograd, Epilogue epilogue, int threads);

}  // namespace tilecast

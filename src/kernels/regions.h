// Kernels on the boxes of a detector: pooling their contents, and suppressing overlapping ones.
#pragma once

#include <tilecast/dims.h>

#include "kernels/kernel.h"

namespace tilecast {

/// The numbers are stored in files.
enum class RegionBlend : std::uint8_t {
  average,       ///< Of bilinear samples.
  largest_term,  ///< The largest of the weighted pixels that such samples add up.
  largest_pixel  ///< Of whole pixels, within corners that are rounded and inclusive.
};

struct RegionPooling {
  RegionBlend blend = RegionBlend::average;
  int64_t samples = 0;  ///< Along each axis of a bin, or 0 for about one to a pixel.
  double least = 0;     ///< A region is made this large, unless that is 0.
};

/// The operands are contiguous: the result [regions, rows, columns, channels] and images [images,
/// height, width, channels] of float32 or float64, corners [regions, 4] as x1, y1, x2, y2 of the
/// same dtype, and the int64 number of each region's image.
Kernel region_pool_kernel(DType dtype, const RegionPooling& how, const Dims& result,
                          const Dims& images);

/// The operands are contiguous: the result [batch, classes, most], which lists the boxes that are
/// kept and then -1; and of float32, boxes [batch, boxes, 4] as their lower and upper corner,
/// scores [batch, classes, boxes], the most overlap, and the score to exceed or NaN.
Kernel suppression_kernel(const Dims& scores, int64_t most);

}  // namespace tilecast

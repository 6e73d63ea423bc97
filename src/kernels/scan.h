// Kernels that walk along an axis in order: running sums and the places of extremes.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include "kernels/kernel.h"

namespace tilecast {

/// What is accumulated. The numbers are stored in files.
enum class Running : std::uint8_t { sum, product, log_sum_exp };

// They walk along the last axis of `in`, and `dtype` is a compute type.

/// An exclusive sum leaves out the element's own value.
Kernel cumsum_kernel(Running running, DType dtype, const Layout& out, const Layout& in,
                     bool exclusive);

/// Stores int64 positions; the last axis of `out` has size 1. NaN counts as the extreme.
/// The last operand, `extremes`, holds that of each reduction_stretch() of `in`.
Kernel arg_extreme_kernel(DType dtype, const Layout& out, const Layout& in, const Layout& extremes,
                          bool largest, bool last_of_equals);

/// Stores 0, 1, 2, ... in `size` contiguous int64.
Kernel iota_kernel(int64_t size);

}  // namespace tilecast

// Sorting, and selecting the first few in sorted order.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include "kernels/kernel.h"

namespace tilecast {

/// Stores the int64 positions that sort each line along the last axis of `in`, as many as `out`
/// has room for. Equal elements keep their order, and NaN is the largest value.
Kernel sort_kernel(DType dtype, const Layout& out, const Layout& in, bool descending);

}  // namespace tilecast

// Reductions over one axis.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include "kernels/kernel.h"
#include "layout/strided_loop.h"

namespace tilecast {

/// The numbers are stored in files.
enum class Reduction : std::uint8_t { sum, product, max, min };

/// Reduces `lines` lines of `size` elements, `stride` apart. The planes' columns are the lines.
using LineReducer = void (*)(const Plane& out, const Plane& in, int64_t lines, int64_t size,
                             int64_t stride);
/// For elements of the compute type of `dtype`.
LineReducer line_reducer(Reduction reduction, DType dtype);

/// How many neighbouring elements to reduce at a time. Longer axes take further stages, which keeps
/// sums accurate and gives the threads work, in an order that the shape alone decides.
int64_t reduction_stretch(const Layout& in);

/// Reduces each stretch of the last axis of `in` to one element of the last axis of `out`.
/// The elements are `stored`, and count as `dtype`. `out` has the compute type of that.
Kernel reduce_kernel(Reduction reduction, DType stored, DType dtype, const Layout& out,
                     const Layout& in);

}  // namespace tilecast

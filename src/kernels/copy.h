// Moving elements between any two layouts.
#pragma once

#include "kernels/kernel.h"
#include "layout/strided_loop.h"

namespace tilecast {

/// The planes may not overlap.
void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                int64_t element_size);

/// The layouts have one shape.
Kernel copy_kernel(const Layout& to, const Layout& from, int64_t element_size);

}  // namespace tilecast

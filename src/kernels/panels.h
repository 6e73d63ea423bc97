// The canonical packing of a right-hand matrix: [depth, columns] as [panels, depth, kPanel].
#pragma once

#include "layout/strided_loop.h"

namespace tilecast {

/// The last panel is padded with zeros.
void pack_panels(float* panels, const Plane& matrix, int64_t depth, int64_t columns);
/// The same for a matrix that is not likely to be in the cache.
void pack_from_afar(float* panels, const Plane& matrix, int64_t depth, int64_t columns);

}  // namespace tilecast

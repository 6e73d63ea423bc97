// What views and reshapes share.
#pragma once

#include <tilecast/tensor.h>

namespace tilecast {

/// `shape` with its -1 filled in. Throws unless it has as many elements as `from`.
Dims complete_shape(const Dims& from, const Dims& shape);

/// The axes of that format, outermost first.
Dims format_order(MemoryFormat format, int rank);

}  // namespace tilecast

// What views and reshapes share.
#pragma once

#include <tilecast/tensor.h>

namespace tilecast {

/// `shape` with its -1 filled in. Throws unless it has as many elements as `from`.
Dims complete_shape(const Dims& from, const Dims& shape);

inline void append_axis(Layout& layout, std::int64_t size, std::int64_t stride) {
  layout.shape.push_back(size);
  layout.strides.push_back(stride);
}

/// The axes of that format, outermost first.
Dims format_order(MemoryFormat format, int rank);

}  // namespace tilecast

// What views and reshapes share.
#pragma once

#include <tilecast/tensor.h>

#include <algorithm>

namespace tilecast {

/// `shape` with its -1 filled in. Throws unless it has as many elements as `from`.
Dims complete_shape(const Dims& from, const Dims& shape);

/// As in PyTorch, a tensor of no axes lets 0 and -1 be named.
inline int nameable_axes(const Tensor& x) { return std::max(x.dim(), 1); }

inline void append_axis(Layout& layout, std::int64_t size, std::int64_t stride) {
  layout.shape.push_back(size);
  layout.strides.push_back(stride);
}

/// The axes of that format, outermost first.
Dims format_order(MemoryFormat format, int rank);

}  // namespace tilecast

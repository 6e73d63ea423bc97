// Moving elements between the host and the device.
#pragma once

#include <tilecast/tensor.h>

namespace tilecast {

/// Whether the elements fill a stretch of memory from the first on, in any order of the axes.
inline bool is_dense(const Layout& layout) {
  return layout.permuted(layout.axis_order()).is_contiguous();
}

/// Both are dense, with the same shape and strides, and at least one is on the device.
void transfer(const Tensor& to, const Tensor& from);

/// `x` on `device`, with the very same strides. Whatever lies in its gaps travels too.
Tensor mirrored(const Tensor& x, Device device);

}  // namespace tilecast

// Whether elements share an address.
#pragma once

#include <tilecast/tensor.h>

namespace tilecast {

/// Whether each axis steps over all that the smaller strides reach, so that no elements coincide.
bool is_nested(const Layout& layout);
/// Whether two elements of `layout` lie at one place, as in a broadcast.
bool overlaps_itself(const Layout& layout);

/// Whether the ranges of bytes that two tensors span intersect. Neither is deferred.
bool spans_intersect(const Tensor& a, const Tensor& b);

}  // namespace tilecast

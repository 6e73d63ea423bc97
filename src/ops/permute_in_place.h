// Bringing a tensor into row-major order within its own storage.
#pragma once

#include <tilecast/tensor.h>

namespace tilecast {

/// Returns the elements of `x` as a contiguous tensor on the same storage, using at most an eighth
/// more memory. The layout must be nested, and nothing else may use the storage.
Tensor permute_in_place(const Tensor& x);

}  // namespace tilecast

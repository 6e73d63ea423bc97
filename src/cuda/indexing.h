// Checking an index in a kernel's text.
#pragma once

#include "cuda/source.h"
#include "kernels/indexing.h"

namespace tilecast::cuda {

/// Opens a block that runs if `index` is in range, and gives its offset. Otherwise it is a fault.
std::string open_if_in_range(Source& source, const IndexedAxis& axis, std::string_view index);

}  // namespace tilecast::cuda

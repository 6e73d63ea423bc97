// Reading and writing at places that come from data. Indices are checked and turned into offsets
// first, so that a bad one is found before anything is written.
#pragma once

#include <tilecast/layout.h>

#include "kernels/kernel.h"

namespace tilecast {

/// Turns `tuples` contiguous tuples of int64 indices into as many int64 offsets. Entry i of a tuple
/// indexes axis i of `axes`, and may count from the end. `first_axis` is for messages.
Kernel offsets_kernel(int64_t tuples, const Layout& axes, int64_t first_axis);

// The three layouts have one shape. `table` has stride 0 on the axes that the offsets stand for.

/// out = table[offsets]. The operands are out, table and offsets.
Kernel gather_kernel(const Layout& out, const Layout& table, const Layout& offsets,
                     int64_t element_size);

/// table[offsets] = updates, in a fixed order. The operands are table, updates and offsets.
Kernel scatter_kernel(const Layout& table, const Layout& updates, const Layout& offsets,
                      int64_t element_size);

}  // namespace tilecast

// The paths of a convolution whose results each read few channels. On the matrix engine, its taps
// would be short or its tiles narrow.
#pragma once

#include "ops/conv.h"

namespace tilecast {

/// Whether there are several groups, with at most two panels of filters each.
bool has_narrow_groups(const Dims& filters, int64_t groups);

/// The result, if there is such a path for filters of this shape.
std::optional<Operand> prepare_narrow(const Conv& op, Call& call, const Dims& filters,
                                      const WindowGeometry& window);

}  // namespace tilecast

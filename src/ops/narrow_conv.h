// The paths of a convolution whose results each read few channels. On the matrix engine, its taps
// would be short or its tiles narrow.
#pragma once

#include "ops/conv.h"

namespace tilecast {

/// The result, if there is such a path for filters of this shape.
std::optional<Operand> prepare_narrow(const Conv& op, Call& call, const Dims& filters,
                                      const WindowGeometry& window);

}  // namespace tilecast

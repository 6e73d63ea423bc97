// The Winograd path of a convolution.
#pragma once

#include "kernels/matrix_engine.h"
#include "ops/schedule.h"

namespace tilecast {

/// Whether Winograd may be chosen for filters of this shape, at some size of the image.
bool suits_winograd(const Dims& filters, int64_t groups, const WindowGeometry& window);

/// Launches `product`, which suits it and whose operands are C, the image, the filters in
/// panels and the extras, as a Winograd convolution for each group. Returns false where that would
/// not gain. If it `may_quantize`, it uses int16 where that gains more.
bool launch_winograd(Schedule& schedule, const Product& product, const WindowGeometry& window,
                     const Expr& epilogue, std::span<const Operand> operands, bool may_quantize);

}  // namespace tilecast

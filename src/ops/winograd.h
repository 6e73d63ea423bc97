// The Winograd path of a convolution.
#pragma once

#include "kernels/matrix_engine.h"
#include "ops/schedule.h"

namespace tilecast {

bool suits_winograd(const WindowGeometry& window);

/// Launches `product`, whose window suits it and whose operands are C, the image, the filters in
/// panels and the extras, as a Winograd convolution for each group. Returns false where that would
/// not gain. If it `may_quantize`, it uses int16 where that gains more.
bool launch_winograd(Schedule& schedule, const Product& product, const WindowGeometry& window,
                     const Expr& epilogue, std::span<const Operand> operands, bool may_quantize);

}  // namespace tilecast

// Matrix products of any layouts on the GPU, which convolutions share.
#pragma once

#include "ops/schedule.h"

namespace tilecast::cuda {

/// The float32 matrix of `columns` columns that `panels`, [panels, depth, 16], hold.
Operand matrix_in(Schedule& schedule, const Operand& panels, int64_t columns);

/// Writes `epilogue` of a b and `extras` to the contiguous `out`, [batch..., rows, columns]. All
/// broadcast against it.
void launch_product(Schedule& schedule, const Operand& out, const Operand& a, const Operand& b,
                    const Expr& epilogue, std::span<const Operand> extras);

/// Applies `epilogue` to the product in `out`, in place.
void launch_epilogue(Schedule& schedule, const Operand& out, const Expr& epilogue,
                     std::span<const Operand> extras);

}  // namespace tilecast::cuda

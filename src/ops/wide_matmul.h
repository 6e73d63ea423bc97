// MatMul for float64 and integers.
#pragma once

#include "ops/operand.h"

namespace tilecast {

class Call;

/// The product of inputs 0 and 1 of a MatMul that has no epilogue.
Operand prepare_wide_matmul(Call& call);

}  // namespace tilecast

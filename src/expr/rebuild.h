// Expressions from instructions.
#pragma once

#include "expr/expr.h"

namespace tilecast {

/// The expression whose result is the last of `code`. Where `widens`, each 16-bit float in it
/// becomes float32.
Expr rebuild(std::span<const Instruction> code, bool widens = false);

constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }

}  // namespace tilecast

// The operators that the GPU prepares in its own way. Where one gives nothing, the operator
// prepares itself, from parts that come back here.
#pragma once

#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/moments.h"
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "ops/schedule.h"

namespace tilecast::cuda {

std::optional<Operand> prepare(const MatMul& op, Call& call);
std::optional<Operand> prepare(const Conv& op, Call& call);
std::optional<Operand> prepare(const Attention& op, Call& call);

std::optional<Operand> prepare(const Reduce& op, Call& call);
std::optional<Operand> prepare(const ArgExtreme& op, Call& call);
std::optional<Operand> prepare(const Softmax& op, Call& call);
std::optional<Operand> prepare(const Normalize& op, Call& call);
std::optional<Operand> prepare(const Moments& op, Call& call);

}  // namespace tilecast::cuda

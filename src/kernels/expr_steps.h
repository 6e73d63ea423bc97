// The interpreter's steps: one SIMD loop over a tile for each element function and conversion.
#pragma once

#include <array>
#include <cstddef>

#include "base/integers.h"
#include "expr/expr.h"

namespace tilecast {

/// Steps work on blocks of this many elements, and a row has at least one.
inline constexpr int64_t kStepBlock = 16;
inline constexpr int kStepInputs = 4;

struct StepOperand {
  std::byte* data;
  int64_t row_bytes;
  bool uniform;  ///< One value stands for a whole row.
};

/// The output may be one of the inputs, but may not overlap one otherwise.
struct StepCall {
  StepOperand out;
  std::array<StepOperand, kStepInputs> in;
  int64_t rows;
  int64_t columns;
};

using StepFunction = void (*)(const StepCall&);

/// `fn` in the compute type of `dtype`. Truth values are int32 0 and 1.
StepFunction function_step(Fn fn, DType dtype);
/// (a - b) * c + d in float32, rounded as the three steps would be.
StepFunction affine_step();
/// a * min(max(a * b + c, 0), 1) likewise, for a c that is not 0.
StepFunction gate_step();
/// From the compute type of `from` to that of `to`; to a truth value if `to` is bool.
StepFunction cast_step(DType from, DType to);
/// From `dtype` as it is stored to its compute type.
StepFunction load_step(DType dtype);
/// From the compute type of `dtype` to the stored one.
StepFunction store_step(DType dtype);

}  // namespace tilecast

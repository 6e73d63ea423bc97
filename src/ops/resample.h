// What pooling and interpolation share: running the resampling kernel on any dtype.
#pragma once

#include "kernels/resample.h"
#include "ops/op.h"

namespace tilecast {

/// Throws unless input 0 holds floats, or integers that a float holds exactly.
void expect_resampled_dtype(const Inference& in);

/// Input 0 through `taps`, one for each axis, in its own memory order unless it grows. Integers
/// are rounded and saturated.
Operand resample(Call& call, std::string_view name, Blend blend, std::vector<Taps> taps);

}  // namespace tilecast

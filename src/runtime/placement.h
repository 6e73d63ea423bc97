// When a plan's steps run, and where in the arena its values lie.
#pragma once

#include "runtime/plan.h"

namespace tilecast {

/// A round for each step, but that with `joins` small neighbours that are independent share one.
std::vector<Range> find_rounds(std::span<const Step> steps, bool joins);

/// Sets the offsets of buffers and scratch, and the arena's size.
void place_buffers(Plan& plan, int threads);

}  // namespace tilecast

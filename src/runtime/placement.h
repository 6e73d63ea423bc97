// When a plan's steps run, and where in the arena its values lie.
#pragma once

#include <bit>

#include "runtime/plan.h"

namespace tilecast {

/// A round for each step, but that with `joins` small neighbours that are independent share one.
std::vector<Range> find_rounds(std::span<const Step> steps, bool joins);

/// What a value is given so that it can grow for a while without moving.
inline int64_t with_room(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

/// Sets the offsets of buffers and scratch, and the arena's size. With `roomy`, each value gets
/// `with_room` of its bytes.
void place_buffers(Plan& plan, int threads, bool roomy = false);

}  // namespace tilecast

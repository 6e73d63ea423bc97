// A plan: one stage of a graph for concrete layouts, with everything decided but the addresses.
#pragma once

#include <vector>

#include "ops/schedule.h"
#include "runtime/arena_planner.h"
#include "runtime/stages.h"

namespace tilecast {

/// Immutable once made, so any number of calls may run it at once.
struct Plan {
  struct Output {
    int buffer;
    DType dtype;
    Layout layout;  ///< Without gaps, but for a cache that has room to grow.
    int host = -1;  ///< The slot whose storage it lies in, if it needs none of its own.
  };

  std::vector<Step> steps;       ///< Their origins are node numbers.
  std::vector<Buffer> buffers;   ///< The stage's inputs come first, in order.
  std::vector<int64_t> offsets;  ///< In the arena, of each temporary buffer.
  std::vector<int64_t> scratch;  ///< In the arena, of each step's scratch.
  std::vector<Output> outputs;   ///< One for each of the stage's.
  std::vector<Range> rounds;     ///< The steps in order. Those of one round run side by side.
  ArenaSize arena;
  /// Whether it is too short to gain by letting go of the host's lock, which wakes other threads.
  bool brief = false;
  std::vector<std::pair<int, std::string_view>> notes;  ///< A node, and why it takes a slow path.
};

/// `slots` holds the stage's inputs, and `dims` the values of the scalar program. `schedule` is
/// empty.
Plan make_plan(const StagedGraph& graph, const Stage& stage, std::span<const Tensor> slots,
               std::span<const std::optional<int64_t>> dims, Schedule schedule);

/// `error`, said of the nodes that `node` does the work of.
Error error_in(const Node& node, const Error& error);

}  // namespace tilecast

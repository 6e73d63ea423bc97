// What branches and loops do at run time: which nodes a plan needs, and which stage comes next.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/stages.h"

namespace tilecast {

/// For each node, whether the outputs may need it, given the conditions that `stage` knows from
/// `slots` and from `dims`, the values of the scalar program. Empty for a graph without choices.
std::vector<bool> needed_nodes(const StagedGraph& graph, const Stage& stage,
                               std::span<const Tensor> slots,
                               std::span<const std::optional<int64_t>> dims);

/// One run's way through the stages.
class StageWalk {
 public:
  StageWalk(const StagedGraph& graph, std::span<Tensor> slots) : graph_(graph), slots_(slots) {}

  /// Does what comes after `stage` has run, and returns the number of the next.
  int after(int stage);

 private:
  void move_all(std::span<const Stage::Move> moves);

  const StagedGraph& graph_;
  std::span<Tensor> slots_;
  std::vector<Tensor> moving_;
  std::map<int, std::vector<Tensor>> pieces_;  // By the slot that they will be joined in.
};

}  // namespace tilecast

// The plan of a caller whose shapes change a little from each run to the next, as in decoding.
#pragma once

#include <memory>
#include <vector>

#include "runtime/planner.h"

namespace tilecast {

/// The carry from slot `output` to slot `input`.
Carry find_carry(const StagedGraph& graph, int input, int output);

/// It belongs to one caller and one stage, and prepares again only the operators that a change
/// reaches.
class RollingPlan {
 public:
  /// `carries` must outlive it.
  explicit RollingPlan(std::span<const Carry> carries);
  RollingPlan(RollingPlan&&) noexcept;
  ~RollingPlan();

  /// As make_plan, but the next call changes the plan.
  std::shared_ptr<const Plan> fit(const StagedGraph& graph, const Stage& stage,
                                  std::span<const Tensor> slots,
                                  std::vector<std::optional<int64_t>> dims, const Schedule& empty);

 private:
  class Reviser;

  std::span<const Carry> carries_;
  std::unique_ptr<Reviser> reviser_;
};

}  // namespace tilecast

// A running plan, as a profile sees it.
#pragma once

#include "base/trace.h"
#include "runtime/executable.h"

namespace tilecast {

class PlanTrace final : public TracedPlan {
 public:
  PlanTrace(const Executable& executable, const Plan& plan)
      : executable_(executable), plan_(plan) {}

  int graph_id() const override { return executable_.id(); }
  std::vector<std::string> nodes(int origin) const override;
  int64_t arena_bytes() const override { return plan_.arena.bytes; }
  int64_t weight_bytes() const override;
  std::vector<ArenaBlock> arena_blocks() const override;

 private:
  const Executable& executable_;
  const Plan& plan_;
  mutable int64_t weight_bytes_ = -1;  // Summed when first asked for.
};

}  // namespace tilecast

// A running plan, as a profile sees it.
#pragma once

#include "base/trace.h"
#include "runtime/executable.h"

namespace tilecast {

class PlanTrace final : public TracedPlan {
 public:
  PlanTrace(const Executable& executable, const Plan& plan)
      : executable_(executable), plan_(plan) {}

  void visit_sources(int origin, SourceVisitor visit) const override;
  int64_t arena_bytes() const override { return plan_.arena.bytes; }
  int64_t weight_bytes() const override;
  std::vector<ArenaBlock> arena_blocks() const override;

 private:
  const Executable& executable_;
  const Plan& plan_;
};

}  // namespace tilecast

// A running plan, as a profile sees it.
#include "runtime/plan_trace.h"

namespace tilecast {

std::vector<std::string> PlanTrace::nodes(int origin) const {
  std::vector<std::string> names;
  if (origin < 0) return names;  // A transfer is no node's work.
  for (const Source& source : executable_.node(origin).sources) names.push_back(source.name);
  return names;
}

int64_t PlanTrace::weight_bytes() const {
  if (weight_bytes_ < 0) {
    weight_bytes_ = 0;
    for (const Step& step : plan_.steps) weight_bytes_ += step.traffic.constant_bytes;
  }
  return weight_bytes_;
}

std::vector<ArenaBlock> PlanTrace::arena_blocks() const {
  std::vector<ArenaBlock> blocks;
  std::vector<int> block_of(plan_.buffers.size(), -1);
  for (int i = 0; i < count(plan_.steps); ++i) {
    const Step& step = plan_.steps[i];
    for (const Access& access : step.operands) {
      const Buffer& buffer = plan_.buffers[access.buffer];
      if (buffer.kind != Buffer::Kind::temporary) continue;
      if (block_of[access.buffer] < 0) {
        block_of[access.buffer] = count(blocks);
        blocks.push_back({plan_.offsets[access.buffer], buffer.bytes, i, i, step.origin, false});
      }
      blocks[block_of[access.buffer]].last = i;
    }
    if (const int64_t bytes = step.scratch_bytes(executable_.graph().threads()); bytes > 0) {
      blocks.push_back({plan_.scratch[i], bytes, i, i, step.origin, true});
    }
  }
  return blocks;
}

}  // namespace tilecast

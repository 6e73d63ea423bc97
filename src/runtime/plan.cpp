// Planning: prepares every operator of a stage, and places every value in one arena.
#include "runtime/plan.h"

#include "base/text.h"
#include "ops/plugin_op.h"
#include "runtime/placement.h"
#include "runtime/planner.h"

namespace tilecast {
namespace {

/// Drops what only planning needed: the caller's tensors, and constants that no kernel reads. Most
/// of the cost of a new plan is the fresh pages that it keeps.
void compact(Plan& plan) {
  std::vector<int> numbers(plan.buffers.size(), -1);
  for (const Step& step : plan.steps) {
    for (const Access& access : step.operands) numbers[access.buffer] = 0;
  }
  std::vector<Buffer>& buffers = plan.buffers;
  int kept = 0;
  for (int i = 0; i < count(buffers); ++i) {
    const bool constant = buffers[i].kind == Buffer::Kind::constant;
    if (constant && numbers[i] < 0) continue;
    if (!constant) buffers[i].value = {};
    std::swap(buffers[numbers[i] = kept++], buffers[i]);
  }
  buffers.erase(buffers.begin() + kept, buffers.end());
  buffers.shrink_to_fit();
  plan.steps.shrink_to_fit();
  for (Step& step : plan.steps) {
    for (Access& access : step.operands) access.buffer = numbers[access.buffer];
    for (int& buffer : step.reusable) buffer = numbers[buffer];
  }
  for (Plan::Output& output : plan.outputs) output.buffer = numbers[output.buffer];
}

bool is_brief(const StagedGraph& graph, const Plan& plan) {
  // In nanoseconds, as for one core with operands in L2.
  constexpr int64_t kBrief = 100'000;
  constexpr int64_t kStep = 100;
  constexpr int64_t kFlopsInOne = 100;
  constexpr int64_t kBytesInOne = 40;
  int64_t time = 0;
  for (const Step& step : plan.steps) {
    time += kStep + std::max(step.kernel.flops / kFlopsInOne, step.traffic.bytes / kBytesInOne);
    // Nothing bounds the time that a plugin takes.
    if (time > kBrief || graph.entries[step.origin].node->op.as<PluginOp>() != nullptr)
      return false;
  }
  return true;
}

}  // namespace

Plan make_plan(const StagedGraph& graph, const Stage& stage, std::span<const Tensor> slots,
               std::span<const std::optional<int64_t>> dims, Schedule schedule) {
  const int threads = schedule.threads();
  const Algorithms algorithms = schedule.algorithms();
  Plan plan = Planner(graph, dims, std::move(schedule)).plan(stage, slots);
  compact(plan);
  plan.rounds = find_rounds(plan.steps, threads > 1 && algorithms.parallel_steps);
  place_buffers(plan, threads);
  plan.brief = is_brief(graph, plan);
  return plan;
}

Error error_in(const Node& node, const Error& error) {
  if (node.sources.empty()) return error;
  return error.within(
      join(node.sources, [](const Source& source) { return to_string(source); }, " + "));
}

}  // namespace tilecast

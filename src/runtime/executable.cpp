// A compiled graph that plans each shape on arrival and runs it.
#include "runtime/executable.h"

#include <algorithm>

#include "base/float_mode.h"
#include "runtime/control.h"
#include "runtime/plan_trace.h"

namespace tilecast {
namespace {

// A plan of a BERT-sized model holds some 300 KiB.
constexpr std::size_t kShapesKept = 128;

/// Without those that let a node's steps depend on more than its own inputs.
Algorithms rolling_algorithms(Algorithms algorithms) {
  algorithms.concat_in_place = algorithms.depth_first = false;
  return algorithms;
}

}  // namespace

Executable::Executable(std::unique_ptr<const Graph> graph, const Algorithms& algorithms)
    : graph_(std::move(graph)),
      staged_(*graph_),
      algorithms_(algorithms),
      plans_(kShapesKept * staged_.stages.size()) {
  idle_.reserve(kWorkspacesKept);
}

void Executable::prepare(std::span<const Dims> shapes) {
  // A plan that depends on an input's values cannot be made ahead.
  if (std::ranges::any_of(staged_.stages[0].inputs, &Stage::Transfer::sets_shape)) return;
  const Lease workspace = borrow();
  for (int i = 0; i < count(shapes); ++i) {
    workspace->slots[i] = {nullptr, graph_->inputs()[i].info.dtype, Layout::dense(shapes[i])};
  }
  workspace->plan = find_plan(0, *workspace);
  prepared_[workspace->key] = workspace->plan;
  workspace->reserve();
}

Executable::Lease Executable::borrow() const {
  std::unique_ptr<Workspace> workspace;
  if (const auto lock = lock_shared_state(); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!workspace) workspace = std::make_unique<Workspace>();
  workspace->slots.resize(staged_.slots);
  return {workspace.release(), GiveBack{this}};
}

void Executable::GiveBack::operator()(Workspace* workspace) const {
  std::unique_ptr<Workspace> owned(workspace);
  owned->slots.clear();
  owned->rolling = {};
  owned->plan = nullptr;
  const auto lock = lock_shared_state();
  if (count(owner->idle_) < kWorkspacesKept) owner->idle_.push_back(std::move(owned));
}

void Executable::run(std::span<Workspace* const> workspaces) const {
  const TracedCall call("run");
  const int stages = count(staged_.stages);
  if (!staged_.has_loops) {
    for (int stage = 0; stage < stages; ++stage) run_stage(stage, workspaces);
    return;
  }
  for (Workspace* const& workspace : workspaces) {
    StageWalk walk(staged_, workspace->slots);
    for (int stage = 0; stage < stages; stage = walk.after(stage))
      run_stage(stage, {&workspace, 1});
  }
}

std::vector<std::shared_ptr<const Plan>> Executable::plan(Workspace& workspace) const {
  std::vector<std::shared_ptr<const Plan>> plans;
  StageWalk walk(staged_, workspace.slots);
  for (int stage = 0;; stage = walk.after(stage)) {
    if (stage == count(plans)) plans.push_back(find_plan(stage, workspace));
    if (plans.size() == staged_.stages.size()) return plans;
    run_stage(stage, std::array{&workspace});
  }
}

std::shared_ptr<const Plan> Executable::find_plan(int stage, Workspace& workspace) const {
  std::vector<int64_t>& key = workspace.key;
  key.clear();
  for (const auto [input, axis] : graph_->symbols()) {
    key.push_back(workspace.slots[input].shape()[axis]);
  }
  if (!workspace.rolling.empty()) {
    return workspace.rolling[stage].fit(
        staged_, staged_.stages[stage], workspace.slots, graph_->dims().evaluate(key),
        Schedule(graph_->threads(), rolling_algorithms(algorithms_), &derived_));
  }
  key.push_back(stage);
  for (const Stage::Transfer& input : staged_.stages[stage].inputs) {
    append_layout(key, workspace.slots[input.slot]);
    if (input.sets_shape) append_values(key, workspace.slots[input.slot]);
  }
  if (const auto found = prepared_.find(key); found != prepared_.end()) {
    if (tracing()) trace_cache_lookup(true);
    return found->second;
  }
  return plans_.get(key, [&] {
    return make_plan(staged_, staged_.stages[stage], workspace.slots, graph_->dims().evaluate(key),
                     Schedule(graph_->threads(), algorithms_, &derived_));
  });
}

void Executable::run_stage(int stage, std::span<Workspace* const> workspaces) const {
  // A profile follows one plan at a time.
  if (workspaces.size() > 1 && tracing()) {
    for (Workspace* const& workspace : workspaces) run_stage(stage, {&workspace, 1});
    return;
  }
  const FloatMode mode(Denormals::keep);
  for (Workspace* workspace : workspaces) {
    workspace->plan = find_plan(stage, *workspace);
    workspace->bind(staged_.stages[stage]);
  }
  const PlanTrace trace(*this, *workspaces.front()->plan);
  execute(staged_, workspaces, graph_->threads());
}

}  // namespace tilecast

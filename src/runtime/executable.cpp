// A compiled graph that plans each shape on arrival and runs it.
#include "runtime/executable.h"

#include <algorithm>

#include "base/cpu.h"
#include "base/float_mode.h"
#include "base/long_work.h"
#include "base/watch.h"
#include "runtime/control.h"
#include "runtime/device_executor.h"
#include "runtime/plan_trace.h"
#include "tensor/transfer.h"

namespace tilecast {
namespace {

// A plan of a BERT-sized model holds some 300 KiB.
constexpr std::size_t kShapesKept = 128;

/// Without those that let a node's steps depend on more than its own inputs.
Algorithms rolling_algorithms(Algorithms algorithms) {
  algorithms.concat_in_place = algorithms.depth_first = algorithms.fused_quantizing = false;
  return algorithms;
}

/// Without those that suit a CPU's caches and threads.
Algorithms device_algorithms(Algorithms algorithms) {
  algorithms.depth_first = algorithms.parallel_steps = false;
  return algorithms;
}

}  // namespace

/// What one call holds. It starts as a brief one, which keeps the host's lock.
class Executable::Turn {
 public:
  explicit Turn(ArenaPool& arenas) : loan_(arenas) {}

  void lengthen() {
    if (working_) return;
    working_.emplace();
    signals_.emplace();
  }
  std::byte* arena(int64_t bytes) {
    if (std::byte* address = loan_.try_fit(bytes)) return address;
    lengthen();
    return loan_.wait();
  }

 private:
  std::optional<LongWork> working_;  // Ends last, since it may wait for the host's lock.
  std::optional<Watch> signals_;
  ArenaPool::Loan loan_;
};

Executable::Executable(std::unique_ptr<const Graph> graph, const Algorithms& algorithms,
                       Device device, std::shared_ptr<ArenaPool> arenas)
    : graph_(std::move(graph)),
      staged_(*graph_),
      algorithms_(algorithms),
      device_(device),
      arenas_(arenas ? std::move(arenas) : std::make_shared<ArenaPool>(graph_->threads())),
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
  if (device_ == Device::cpu) Turn(*arenas_).arena(workspace->plan->arena.bytes);
}

Executable::Lease Executable::borrow() const {
  std::unique_ptr<Workspace> workspace;
  if (const auto lock = lock_shared_state(); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!workspace) workspace = std::make_unique<Workspace>();
  workspace->device = device_;
  workspace->slots.resize(staged_.slots);
  return {workspace.release(), GiveBack{this}};
}

void Executable::GiveBack::operator()(Workspace* workspace) const {
  std::unique_ptr<Workspace> owned(workspace);
  owned->slots.clear();
  owned->targets.clear();
  owned->rolling = {};
  owned->plan = nullptr;
  const auto lock = lock_shared_state();
  if (count(owner->idle_) < kWorkspacesKept) owner->idle_.push_back(std::move(owned));
}

void Executable::run(std::span<Workspace* const> workspaces) const {
  const TracedCall call("run");
  const int stages = count(staged_.stages);
  Turn turn(*arenas_);
  const Workspace& first = *workspaces.front();
  if (stages > 1 || workspaces.size() > 1 || first.device != Device::cpu ||
      !first.rolling.empty()) {
    turn.lengthen();
  }
  if (!staged_.has_loops) {
    for (int stage = 0; stage < stages; ++stage) run_stage(stage, workspaces, turn);
    return;
  }
  for (Workspace* const& workspace : workspaces) {
    StageWalk walk(staged_, workspace->slots);
    for (int stage = 0; stage < stages; stage = walk.after(stage))
      run_stage(stage, {&workspace, 1}, turn);
  }
}

std::vector<std::shared_ptr<const Plan>> Executable::plan(Workspace& workspace) const {
  std::vector<std::shared_ptr<const Plan>> plans;
  Turn turn(*arenas_);
  turn.lengthen();
  StageWalk walk(staged_, workspace.slots);
  for (int stage = 0;; stage = walk.after(stage)) {
    if (stage == count(plans)) plans.push_back(find_plan(stage, workspace));
    if (plans.size() == staged_.stages.size()) return plans;
    run_stage(stage, std::array{&workspace}, turn);
  }
}

Schedule Executable::new_schedule(const Algorithms& algorithms, Device device) const {
  // Even a model that may have no arena to speak of has a few positions to list.
  constexpr int64_t kLeastTableBytes = 1 << 20;
  Schedule schedule(graph_->threads(), algorithms, &derived_, device);
  schedule.limit_tables(std::max(arenas_->limit(), kLeastTableBytes));
  return schedule;
}

std::shared_ptr<const Plan> Executable::find_plan(int stage, Workspace& workspace) const {
  const FloatMode mode(Denormals::keep);
  std::vector<int64_t>& key = workspace.key;
  key.clear();
  for (const auto [input, axis] : graph_->symbols()) {
    key.push_back(workspace.slots[input].shape()[axis]);
  }
  const bool on_cpu = workspace.device == Device::cpu;
  if (on_cpu && !workspace.rolling.empty()) {
    return workspace.rolling[stage].fit(staged_, staged_.stages[stage], workspace.slots,
                                        graph_->dims().evaluate(key),
                                        new_schedule(rolling_algorithms(algorithms_), Device::cpu));
  }
  key.push_back(on_cpu ? stage : ~stage);
  for (const Stage::Transfer& input : staged_.stages[stage].inputs) {
    Tensor& value = workspace.slots[input.slot];
    if (!on_cpu && !is_dense(value.layout())) value = value.contiguous();
    append_layout(key, value);
    if (input.sets_shape) append_values(key, value);
  }
  if (const auto found = prepared_.find(key); found != prepared_.end()) {
    if (tracing()) trace_cache_lookup(true);
    return found->second;
  }
  return plans_.get(key, [&] {
    const LongWork planning;
    return make_plan(
        staged_, staged_.stages[stage], workspace.slots, graph_->dims().evaluate(key),
        new_schedule(on_cpu ? algorithms_ : device_algorithms(algorithms_), workspace.device));
  });
}

void Executable::run_on_device(int stage, Workspace& workspace) const {
  workspace.plan = find_plan(stage, workspace);
  if (!workspace.on_device) workspace.on_device = std::make_shared<DeviceExecutor>();
  const PlanTrace trace(*this, *workspace.plan);
  workspace.on_device->run(staged_, staged_.stages[stage], workspace);
}

void Executable::run_stage(int stage, std::span<Workspace* const> workspaces, Turn& turn) const {
  Watch::check();
  const FloatMode mode(Denormals::keep);
  if (workspaces.front()->device != Device::cpu) {
    for (Workspace* workspace : workspaces) run_on_device(stage, *workspace);
    return;
  }
  const auto run_each_alone = [&] {
    for (Workspace* const& workspace : workspaces) run_stage(stage, {&workspace, 1}, turn);
  };
  // A profile follows one plan at a time.
  if (workspaces.size() > 1 && tracing()) return run_each_alone();
  int64_t bytes = 0;
  for (Workspace* workspace : workspaces) {
    workspace->plan = find_plan(stage, *workspace);
    bytes = round_up(bytes, kCacheLine) + workspace->plan->arena.bytes;
  }
  if (workspaces.size() > 1 && !arenas_->can_hold(bytes)) return run_each_alone();
  if (!workspaces.front()->plan->brief) turn.lengthen();
  std::byte* const arena = turn.arena(bytes);
  for (int64_t offset = 0; Workspace* workspace : workspaces) {
    workspace->bind(staged_.stages[stage], arena + offset);
    offset += round_up(workspace->plan->arena.bytes, kCacheLine);
  }
  const PlanTrace trace(*this, *workspaces.front()->plan);
  execute(staged_, workspaces, graph_->threads());
}

}  // namespace tilecast

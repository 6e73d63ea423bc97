// A compiled graph that plans each shape on arrival and runs it.
#include "runtime/executable.h"

#include <algorithm>
#include <bit>

#include "base/float_mode.h"
#include "runtime/plan_trace.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

// A plan of a BERT-sized model holds some 300 KiB.
constexpr std::size_t kShapesKept = 128;
// More callers than this at once allocate their arenas afresh.
constexpr int kIdleWorkspaces = 16;

void append_layout(std::vector<int64_t>& key, const Tensor& tensor) {
  key.push_back(tensor.dim());
  key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
  // The stride of an axis of size 1 is never used, and libraries differ in what they report.
  for (int axis = 0; axis < tensor.dim(); ++axis)
    key.push_back(tensor.shape()[axis] > 1 ? tensor.strides()[axis] : 0);
}

void append_values(std::vector<int64_t>& key, const Tensor& tensor) {
  if (is_floating(tensor.dtype())) {
    for (const double value : to_doubles(tensor)) key.push_back(std::bit_cast<int64_t>(value));
  } else {
    std::ranges::copy(to_integers(tensor), std::back_inserter(key));
  }
}

void reserve_arena(Executable::Workspace& workspace, const Plan& plan) {
  if (workspace.arena_bytes >= plan.arena.bytes) return;
  // Untouched pages cost nothing, and a run of growing shapes should not start anew each time.
  workspace.arena = nullptr;
  workspace.arena_bytes = plan.arena.bytes + plan.arena.bytes / 4;
  workspace.arena = allocate_unpooled(workspace.arena_bytes);
}

std::byte* address_of(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.data_ptr()));
}

}  // namespace

Executable::Executable(std::unique_ptr<const Graph> graph, const Algorithms& algorithms)
    : graph_(std::move(graph)),
      staged_(*graph_),
      algorithms_(algorithms),
      plans_(kShapesKept * staged_.stages.size()) {}

void Executable::prepare(std::span<const Dims> shapes) {
  // A plan that depends on an input's values cannot be made ahead.
  if (std::ranges::any_of(staged_.stages[0].inputs, &Stage::Transfer::sets_shape)) return;
  with_workspace([&](Workspace& workspace) {
    for (int i = 0; i < count(shapes); ++i) {
      workspace.slots[i] = {nullptr, graph_->inputs()[i].info.dtype, Layout::dense(shapes[i])};
    }
    const std::shared_ptr<const Plan> plan = find_plan(0, workspace);
    prepared_[workspace.key] = plan;
    reserve_arena(workspace, *plan);
  });
}

void Executable::with_workspace(FunctionRef<void(Workspace&)> use) const {
  std::unique_ptr<Workspace> workspace;
  if (const auto lock = lock_shared_state(); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!workspace) workspace = std::make_unique<Workspace>();
  workspace->slots.resize(staged_.slots);
  {
    const FloatMode mode(Denormals::keep);
    use(*workspace);
  }
  workspace->slots.clear();
  const auto lock = lock_shared_state();
  if (count(idle_) < kIdleWorkspaces) idle_.push_back(std::move(workspace));
}

void Executable::run(Workspace& workspace) const {
  const TracedCall call("run");
  for (int stage = 0; stage < count(staged_.stages); ++stage) {
    execute(staged_.stages[stage], *find_plan(stage, workspace), workspace);
  }
}

std::vector<std::shared_ptr<const Plan>> Executable::plan(Workspace& workspace) const {
  std::vector<std::shared_ptr<const Plan>> plans;
  for (int stage = 0; stage < count(staged_.stages); ++stage) {
    if (stage > 0) execute(staged_.stages[stage - 1], *plans.back(), workspace);
    plans.push_back(find_plan(stage, workspace));
  }
  return plans;
}

std::shared_ptr<const Plan> Executable::find_plan(int stage, Workspace& workspace) const {
  std::vector<int64_t>& key = workspace.key;
  key.clear();
  for (const auto [input, axis] : graph_->symbols()) {
    key.push_back(workspace.slots[input].shape()[axis]);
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
                     graph_->threads(), algorithms_);
  });
}

void Executable::execute(const Stage& stage, const Plan& plan, Workspace& workspace) const {
  reserve_arena(workspace, plan);
  std::byte* const arena = workspace.arena.get();
  std::vector<std::byte*>& addresses = workspace.addresses;
  addresses.resize(plan.buffers.size());
  for (int i = 0; i < count(addresses); ++i) {
    const Buffer& buffer = plan.buffers[i];
    addresses[i] =
        buffer.kind == Buffer::Kind::constant ? address_of(buffer.value) : arena + plan.offsets[i];
  }
  for (int i = 0; i < count(stage.inputs); ++i) {
    addresses[i] = address_of(workspace.slots[stage.inputs[i].slot]);
  }
  for (int i = 0; i < count(stage.outputs); ++i) {
    const auto& [buffer, dtype, shape] = plan.outputs[i];
    addresses[buffer] = address_of(workspace.slots[stage.outputs[i].slot] = empty(shape, dtype));
  }
  const PlanTrace trace(*this, plan);
  for (int i = 0; i < count(plan.steps); ++i) {
    try {
      plan.steps[i].run(addresses, arena + plan.scratch[i], graph_->threads());
    } catch (const Error& error) {
      throw error_in(node(plan.steps[i].origin), error);
    }
  }
}

}  // namespace tilecast

// A compiled graph that plans each shape on arrival and runs it.
#include "runtime/executable.h"

#include <algorithm>
#include <bit>

#include "base/float_mode.h"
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
  key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
}

void append_values(std::vector<int64_t>& key, const Tensor& tensor) {
  if (is_floating(tensor.dtype())) {
    for (const double value : to_doubles(tensor)) key.push_back(std::bit_cast<int64_t>(value));
  } else {
    std::ranges::copy(to_integers(tensor), std::back_inserter(key));
  }
}

std::byte* address_of(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.data_ptr()));
}

}  // namespace

Executable::Executable(std::unique_ptr<const Graph> graph)
    : graph_(std::move(graph)), staged_(*graph_), plans_(kShapesKept * staged_.stages.size()) {}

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
  return plans_.get(key, [&] {
    return make_plan(staged_, staged_.stages[stage], workspace.slots, graph_->dims().evaluate(key),
                     graph_->threads());
  });
}

void Executable::execute(const Stage& stage, const Plan& plan, Workspace& workspace) const {
  if (workspace.arena_bytes < plan.arena.bytes) {
    workspace.arena = nullptr;
    workspace.arena = allocate_unpooled(plan.arena.bytes);
    workspace.arena_bytes = plan.arena.bytes;
  }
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
  for (int i = 0; i < count(plan.steps); ++i) {
    try {
      plan.steps[i].run(addresses, arena + plan.scratch[i], graph_->threads());
    } catch (const Error& error) {
      throw error_in(node(plan.steps[i].origin), error);
    }
  }
}

}  // namespace tilecast

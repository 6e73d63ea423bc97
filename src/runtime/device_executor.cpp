// Running plans on the accelerator: from one arena, and from the second run on as one replay.
#include "runtime/device_executor.h"

#include <algorithm>

#include "base/cpu.h"
#include "base/trace.h"
#include "tensor/storage.h"
#include "tensor/transfer.h"

namespace tilecast {

DeviceExecutor::Replay& DeviceExecutor::replay_of(const Stage& stage, const Workspace& workspace) {
  const Plan& plan = *workspace.plan;
  if (const auto found = replays_.find(&plan);
      found != replays_.end() && !found->second.plan.expired()) {
    return found->second;
  }
  std::erase_if(replays_, [](const auto& entry) { return entry.second.plan.expired(); });
  Replay& replay = replays_[&plan];
  replay.plan = workspace.plan;
  replay.offsets = plan.offsets;
  replay.bytes = plan.arena.bytes;
  const auto place = [&](int buffer, int64_t bytes) {
    replay.offsets[buffer] = replay.bytes;
    replay.bytes += round_up(bytes, kCacheLine);
  };
  for (int i = 0; i < count(stage.inputs); ++i) {
    const Tensor& input = workspace.slots[stage.inputs[i].slot];
    place(i, input.numel() * size_of(input.dtype()));
  }
  for (const Plan::Output& output : plan.outputs) {
    place(output.buffer, plan.buffers[output.buffer].bytes);
  }
  return replay;
}

void DeviceExecutor::bind(Replay& replay, Workspace& workspace) {
  if (!arena_ || arena_->bytes() < replay.bytes) {
    for (auto& [plan, other] : replays_) other.launch = nullptr;
    const int64_t bytes = arena_ ? replay.bytes + replay.bytes / 4 : replay.bytes;
    arena_ = nullptr;
    arena_ = Storage::fresh(bytes, Device::cuda);
  }
  arena_->await(true);
  const StreamHandle& stream = current_device_stream();
  const std::vector<Buffer>& buffers = workspace.plan->buffers;
  workspace.base = arena_->address();
  workspace.next_round = 0;
  workspace.addresses.resize(buffers.size());
  for (int i = 0; i < count(buffers); ++i) {
    const bool constant = buffers[i].kind == Buffer::Kind::constant;
    if (constant && replay.stream != stream) buffers[i].value.storage()->await(false);
    workspace.addresses[i] =
        constant ? address_in_storage(buffers[i].value) : workspace.base + replay.offsets[i];
  }
  replay.stream = stream;
}

bool DeviceExecutor::try_replay(Replay& replay, const Workspace& workspace) {
  const Plan& plan = *workspace.plan;
  // A shape that is met once is not worth a capture, and a profile times each kernel by itself.
  replay.runs = std::min(replay.runs + 1, 2);
  if (replay.runs == 1 || plan.steps.empty() || tracing()) return false;
  if (!replay.launch) {
    replay.fault.reset();
    if (std::ranges::any_of(plan.steps, [](const Step& step) { return step.kernel.may_fault; })) {
      replay.fault.emplace();
    }
    replay.launch = accelerator().capture([&](const DeviceStream& stream) {
      const DeviceLaunch launch{stream, replay.fault ? replay.fault->address() : nullptr};
      for (int i = 0; i < count(plan.steps); ++i) {
        plan.steps[i].kernel.run({plan.steps[i].locate(workspace.addresses).data(),
                                  workspace.base + plan.scratch[i], 0, &launch});
      }
    });
    if (!replay.launch) return false;
  }
  replay.launch(*replay.stream);
  if (!replay.fault || replay.fault->read().kind == Fault::none) return true;
  replay.launch = nullptr;
  return false;
}

void DeviceExecutor::run(const StagedGraph& graph, const Stage& stage, Workspace& workspace) {
  Replay& replay = replay_of(stage, workspace);
  bind(replay, workspace);
  const auto in_arena = [&](int buffer, DType dtype, const Layout& like) {
    return Tensor(arena_, dtype,
                  {like.shape, like.strides, replay.offsets[buffer] / size_of(dtype)});
  };
  for (int i = 0; i < count(stage.inputs); ++i) {
    const Tensor& input = workspace.slots[stage.inputs[i].slot];
    transfer(in_arena(i, input.dtype(), input.layout()), input);
  }
  // After a fault the steps run again one by one, so that the error can name its node.
  if (!try_replay(replay, workspace)) execute(graph, std::array{&workspace}, 1);
  for (int i = 0; i < count(stage.outputs); ++i) {
    const auto& [buffer, dtype, layout, host] = workspace.plan->outputs[i];
    const Tensor output(Storage::fresh(workspace.plan->buffers[buffer].bytes, Device::cuda), dtype,
                        layout);
    transfer(output, in_arena(buffer, dtype, layout));
    workspace.slots[stage.outputs[i].slot] = output;
  }
}

}  // namespace tilecast

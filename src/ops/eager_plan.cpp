// The prepared kernels of one eager call.
#include "ops/eager_plan.h"

#include <algorithm>

#include "base/cpu.h"
#include "base/float_mode.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

// A workspace up to this size lies on the stack. It holds the tiles of a simple expression.
constexpr int64_t kStackBytes = 64 << 10;

}  // namespace

EagerPlan::EagerPlan(Schedule schedule, const Operand& result)
    : buffers_(std::move(schedule.buffers())),
      steps_(std::move(schedule.steps())),
      result_(result),
      threads_(schedule.threads()),
      offsets_(buffers_.size()) {
  for (const Step& step : steps_) {
    workspace_bytes_ = std::max(workspace_bytes_, step.scratch_bytes(threads_));
    brief_ = brief_ && step.kernel.tasks == 1 && step.kernel.flops < kTaskFlops &&
             step.layout.numel() < kTaskBytes;
  }
  for (int i = 0; i < count(buffers_); ++i) {
    Buffer& buffer = buffers_[i];
    if (buffer.kind == Buffer::Kind::input) buffer.value = {};
    if (buffer.kind != Buffer::Kind::temporary || i == result_.buffer) continue;
    offsets_[i] = workspace_bytes_;
    workspace_bytes_ += round_up(buffer.bytes, kCacheLine);
  }
}

Tensor EagerPlan::new_result() const {
  return {Storage::fresh(buffers_[result_.buffer].bytes), result_.dtype, result_.layout};
}

int64_t EagerPlan::bytes_moved() const {
  int64_t bytes = 0;
  for (const Step& step : steps_) bytes += step.kernel.bytes.value_or(step.traffic.bytes);
  return bytes;
}

void EagerPlan::run(std::span<const Tensor* const> inputs, const Tensor& result) const {
  constexpr std::size_t kFewBuffers = 16;
  alignas(kCacheLine) std::array<std::byte, kStackBytes> stack;
  std::array<std::byte*, kFewBuffers> few;
  std::vector<std::byte*> many(buffers_.size() > kFewBuffers ? buffers_.size() : 0);
  const std::span addresses(many.empty() ? few.data() : many.data(), buffers_.size());
  const Block heap = workspace_bytes_ > kStackBytes ? allocate(workspace_bytes_) : nullptr;
  std::byte* const workspace = heap ? heap.get() : stack.data();

  for (int i = 0; i < count(buffers_); ++i) {
    const Tensor& constant = buffers_[i].value;
    addresses[i] = i < count(inputs)    ? address_in_storage(*inputs[i])
                   : constant.defined() ? address_in_storage(constant)
                                        : workspace + offsets_[i];
  }
  addresses[result_.buffer] =
      address_in_storage(result) - result_.layout.offset * size_of(result_.dtype);
  const FloatMode mode(Denormals::keep);
  for (const Step& step : steps_) step.run(addresses, workspace, threads_);
}

}  // namespace tilecast

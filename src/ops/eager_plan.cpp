// The prepared kernels of one eager call.
#include "ops/eager_plan.h"

#include <algorithm>

#include "base/cpu.h"
#include "base/float_mode.h"
#include "base/sanitizer.h"
#include "tensor/storage.h"
#include "tensor/transfer.h"

namespace tilecast {
namespace {

// A workspace up to this size lies on the stack. It holds the tiles of a simple expression.
constexpr int64_t kStackBytes = 64 << 10;

}  // namespace

EagerPlan::EagerPlan(Schedule schedule, const Operand& result)
    : result_(result), threads_(schedule.threads()), device_(schedule.device()) {
  schedule.upload_constants();
  buffers_ = std::move(schedule.buffers());
  steps_ = std::move(schedule.steps());
  offsets_.resize(buffers_.size());
  brief_ = device_ == Device::cpu;
  for (const Step& step : steps_) {
    workspace_bytes_ = std::max(workspace_bytes_, step.scratch_bytes(threads_));
    brief_ = brief_ && step.kernel.tasks == 1 && step.kernel.flops < kTaskFlops &&
             step.layout.numel() < kTaskBytes;
  }
  for (int i = 0; i < count(buffers_); ++i) {
    Buffer& buffer = buffers_[i];
    if (buffer.kind == Buffer::Kind::input) buffer.value = {};
    if (i == result_.buffer) buffer.kind = Buffer::Kind::output;
    if (buffer.kind != Buffer::Kind::temporary) continue;
    offsets_[i] = workspace_bytes_ + kRedZone;
    workspace_bytes_ = offsets_[i] + round_up(buffer.bytes, kCacheLine);
  }
}

Tensor EagerPlan::new_result() const {
  return {Storage::fresh(buffers_[result_.buffer].bytes, device_), result_.dtype, result_.layout};
}

int64_t EagerPlan::bytes_moved() const {
  int64_t bytes = 0;
  for (const Step& step : steps_) bytes += step.kernel.bytes.value_or(step.traffic.bytes);
  return bytes;
}

void EagerPlan::run(std::span<const Tensor* const> inputs, const Tensor& result) const {
  if (device_ != Device::cpu) return run_on_device(inputs, result);
  alignas(kCacheLine) std::array<std::byte, kStackBytes> stack;
  const Block heap =
      workspace_bytes_ > kStackBytes || kAddressSanitizer ? allocate(workspace_bytes_) : nullptr;
  run_in(heap ? heap.get() : stack.data(), inputs, result);
}

void EagerPlan::run_on_device(std::span<const Tensor* const> inputs, const Tensor& result) const {
  std::vector<Tensor> uploaded;
  std::vector<const Tensor*> pointers;
  uploaded.reserve(inputs.size());
  pointers.reserve(inputs.size());
  for (const Tensor* input : inputs) {
    pointers.push_back(&uploaded.emplace_back(mirrored(*input, device_)));
  }
  for (const Buffer& buffer : buffers_) {
    if (buffer.value.defined()) buffer.value.storage()->await(false);
  }
  const auto workspace = workspace_bytes_ > 0 ? Storage::fresh(workspace_bytes_, device_) : nullptr;
  run_in(workspace ? workspace->address() : nullptr, pointers, result);
}

void EagerPlan::run_in(std::byte* workspace, std::span<const Tensor* const> inputs,
                       const Tensor& result) const {
  constexpr std::size_t kFewBuffers = 16;
  std::array<std::byte*, kFewBuffers> few;
  std::vector<std::byte*> many(buffers_.size() > kFewBuffers ? buffers_.size() : 0);
  const std::span addresses(many.empty() ? few.data() : many.data(), buffers_.size());
  for (int i = 0; i < count(buffers_); ++i) {
    const Tensor& constant = buffers_[i].value;
    addresses[i] = i < count(inputs)    ? address_in_storage(*inputs[i])
                   : constant.defined() ? address_in_storage(constant)
                                        : workspace + offsets_[i];
  }
  addresses[result_.buffer] =
      address_in_storage(result) - result_.layout.offset * size_of(result_.dtype);
  const FloatMode mode(Denormals::keep);
  for (const Step& step : steps_) {
    if (kAddressSanitizer && device_ == Device::cpu) {
      poison(workspace, workspace_bytes_);
      step.unpoison(buffers_, addresses, workspace, threads_);
    }
    step.run(addresses, workspace, threads_);
  }
}

}  // namespace tilecast

// Computing operators on constants at load, within a budget that a small file cannot outgrow.
#include "graph/folding.h"

#include "ops/eager.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

/// About what a node takes by itself, so the limit on nodes bounds all that is this small.
constexpr int64_t kFreeBytes = 4096;

/// Whether the result is not much larger than the inputs, as broadcasting could make it.
bool is_modest(const Fact& result, std::span<const Fact* const> inputs) {
  constexpr int64_t kHarmlessBytes = 64 << 20;
  int64_t bytes = kHarmlessBytes;
  for (const Fact* input : inputs) {
    const auto [low, high] = input->constant.layout().extent();
    bytes += 4 * (high - low) * size_of(input->dtype);
  }
  return Layout::dense(numbers_of(*result.shape)).numel() * size_of(result.dtype) <= bytes;
}

}  // namespace

void Folder::count_given(const Tensor& constant) {
  const Storage& storage = storage_of(constant);
  if (storage.bytes() > kFreeBytes && given_.insert(&storage).second) {
    budget_ += kFoldingPerWeightByte * storage.bytes();
  }
}

void Folder::count_computed(const Tensor& constant) { spent_ += storage_of(constant).bytes(); }

Tensor Folder::fold(const Op& op, std::span<const Fact* const> inputs, const Fact& result,
                    bool rewriting) {
  std::vector<Tensor> values;
  for (const Fact* input : inputs) {
    if (!input->constant.defined()) return {};
    values.push_back(input->constant);
  }
  if (inputs.empty() || !result.shape || !is_known(*result.shape) || !is_modest(result, inputs))
    return {};
  constexpr int64_t kOverdraft = 4;
  const int64_t left = std::max((rewriting ? kOverdraft : 1) * budget_ - spent_, kFreeBytes);
  const auto [value, cost] = evaluate_within(left, op, values, threads_);
  spent_ += cost > kFreeBytes ? cost : 0;
  return value;
}

}  // namespace tilecast

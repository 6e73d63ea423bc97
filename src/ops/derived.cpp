// Forms of weights that are made when a plan first asks, and shared by all plans.
#include "ops/derived.h"

#include "base/shared_lock.h"
#include "base/watch.h"
#include "ops/eager.h"
#include "tensor/transfer.h"

namespace tilecast {

Tensor DerivedWeights::get(const Op& op, const Tensor& weights, int threads) {
  const std::pair key(weights.data_ptr(), to_string(op) + to_string(weights.shape()));
  if (const auto lock = lock_shared_state(); entries_.contains(key)) return entries_.at(key);
  const std::lock_guard once(making_);
  if (const auto lock = lock_shared_state(); entries_.contains(key)) return entries_.at(key);
  const Watch::Pause whole;
  const Tensor made = evaluate(op, {&weights, 1}, threads, [&](int64_t bytes) {
    const auto lock = lock_shared_state();
    return arena_.allocate(bytes);
  });
  const auto lock = lock_shared_state();
  return entries_.emplace(key, made).first->second;
}

Tensor DerivedWeights::on_device(const Tensor& weights, std::optional<DType> dense) {
  const std::pair key(weights.data_ptr(),
                      fmt::format("{}{}{}{}", weights.dtype(), weights.shape(), weights.strides(),
                                  dense ? to_string(*dense) : ""));
  if (const auto lock = lock_shared_state();
      uploads_.contains(key) && !uploads_.at(key).source.expired()) {
    return uploads_.at(key).copy;
  }
  const Tensor copy = mirrored(dense ? weights.to(*dense).contiguous() : weights, Device::cuda);
  const auto lock = lock_shared_state();
  std::erase_if(uploads_, [](const auto& entry) { return entry.second.source.expired(); });
  return uploads_.emplace(key, Upload{weights.storage(), copy}).first->second.copy;
}

}  // namespace tilecast

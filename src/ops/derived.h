// Forms of weights that are made when a plan first asks, and shared by all plans.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "base/memory.h"
#include "base/shared_lock.h"
#include "ops/op.h"

namespace tilecast {

/// Any thread may call it. There is one entry for each weight and form, so it is bounded.
class DerivedWeights {
 public:
  /// `op` of `weights`, which must live as long as this does.
  Tensor get(const Op& op, const Tensor& weights, int threads);
  /// `weights` on the device: with their strides, or contiguous if a dtype is given. The copy is
  /// kept for as long as they live.
  Tensor on_device(const Tensor& weights, std::optional<DType> dense = {});

 private:
  struct Upload {
    std::weak_ptr<Storage> source;
    Tensor copy;
  };

  std::map<std::pair<const void*, std::string>, Upload> uploads_;
  std::map<std::pair<const void*, std::string>, Tensor> entries_;
  LongLock making_;  // The arena would never take back a form that two threads made.
  WeightArena arena_;
};

}  // namespace tilecast

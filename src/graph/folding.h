// Computing operators on constants at load, within a budget that a small file cannot outgrow.
#pragma once

#include <span>
#include <unordered_set>

#include "base/limits.h"
#include "ops/op.h"

namespace tilecast {

class Folder {
 public:
  explicit Folder(int threads) : threads_(threads) {}

  /// Constants that the model brings raise the budget.
  void count_given(const Tensor& constant);
  /// Those that a rewrite has computed by other means spend it.
  void count_computed(const Tensor& constant);

  /// The value of `op`, of which `result` is known. It is undefined unless all inputs are constant
  /// and the budget allows it. A rewrite that has begun may overdraw, since it counts on folding.
  Tensor fold(const Op& op, std::span<const Fact* const> inputs, const Fact& result,
              bool rewriting);

  bool is_spent() const { return spent_ > budget_; }

 private:
  int threads_;
  int64_t budget_ = kFoldingBytes;
  int64_t spent_ = 0;
  std::unordered_set<const Storage*> given_;
};

}  // namespace tilecast

// The prepared kernels of one eager call.
#pragma once

#include "ops/schedule.h"

namespace tilecast {

/// Immutable, and holds no address of an input.
class EagerPlan {
 public:
  /// The schedule's input buffers come first. `result` lies in one of them, or in a temporary.
  EagerPlan(Schedule schedule, const Operand& result);

  /// Memory for a result that lies in a temporary.
  Tensor new_result() const;
  /// Whether it is over in a few microseconds.
  bool is_brief() const { return brief_; }
  int64_t bytes_moved() const;

  /// `inputs` are ready, one for each input buffer.
  void run(std::span<const Tensor* const> inputs, const Tensor& result) const;

 private:
  void run_in(std::byte* workspace, std::span<const Tensor* const> inputs,
              const Tensor& result) const;
  void run_on_device(std::span<const Tensor* const> inputs, const Tensor& result) const;

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  Operand result_;
  int threads_;
  Device device_;
  std::vector<int64_t> offsets_;  // Of the temporaries in the workspace, after the scratch.
  int64_t workspace_bytes_ = 0;
  bool brief_ = true;
};

}  // namespace tilecast

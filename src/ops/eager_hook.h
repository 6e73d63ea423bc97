// Lets a tracer stand in for this thread's eager calls.
#pragma once

#include "ops/eager.h"

namespace tilecast {

class EagerHook {
 public:
  /// Gives the call's result. `run` makes the call as if there were no hook.
  virtual Tensor intercept(const EagerCall& call, Recipe recipe, FunctionRef<Tensor()> run) = 0;

  static inline thread_local EagerHook* current = nullptr;

 protected:
  ~EagerHook() = default;
};

/// Makes a recipe's result the caller's own: in new memory, or in `out`. It may return a temporary
/// that lies exactly as `out` does.
Operand deliver(Schedule& schedule, const Operand& result, const Operand* out);

}  // namespace tilecast

// Entering the interpreter from one of the library's own threads.
#pragma once

#include <nanobind/nanobind.h>

#include "base/shared_lock.h"

namespace tilecast::python {

/// Must live around whatever takes the GIL on such a thread. CPython 3.11 makes the thread's state
/// under a lock that `fork` does not wait for, and a child that inherits it held hangs. So the
/// state is made here, under the lock that `fork` does wait for.
class Visit {
 public:
  Visit() {
    if (PY_MINOR_VERSION > 11 || !nanobind::is_alive() ||
        PyGILState_GetThisThreadState() != nullptr)
      return;
    {
      const auto lock = lock_shared_state();
      state_ = PyThreadState_New(PyInterpreterState_Main());
    }
    if (state_ != nullptr) PyEval_RestoreThread(state_);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (state_ == nullptr) return;
    PyThreadState_Clear(state_);
    PyThreadState_DeleteCurrent();
  }

 private:
  PyThreadState* state_ = nullptr;
};

}  // namespace tilecast::python

// The process-wide thread pool.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace tilecast {

inline constexpr int kMaxThreads = 1024;

/// Throws unless `threads` is a usable thread count.
void check_thread_count(int threads);

using TaskFunction = FunctionRef<void(std::int64_t task, int worker)>;

/// Runs tasks 0 to `tasks` - 1 on at most `threads` threads, the caller's among them, and rethrows
/// the first exception. `worker` is below `threads` and names the thread within this call.
///
/// Each worker starts on a run of consecutive tasks, so that it meets the same data in successive
/// kernels, and then takes from the others. A caller that finds the pool busy works alone.
/// The caller checks its Watch before each task, and no task starts after an exception.
void parallel_for(int threads, std::int64_t tasks, TaskFunction run);

/// Keeps count of the threads that compute for a model. The pool leaves each of them a core.
void count_callers(int change);

}  // namespace tilecast

// The lock around the library's caches and pools.
#pragma once

#include <mutex>

namespace tilecast {

/// One lock for every short critical section, so that `fork` can hold it and no child inherits a
/// cache in mid-update. Planning and kernels run outside it.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_shared_state();

}  // namespace tilecast

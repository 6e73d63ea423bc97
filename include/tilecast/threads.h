// The default thread count.
#pragma once

namespace tilecast {

/// Sets the thread count of eager calls, and of models loaded later without one of their own.
void set_num_threads(int threads);

/// Until set: the physical cores in the affinity mask, capped by the cgroup's CPU quota.
int get_num_threads();

}  // namespace tilecast

// The machine's limits, by measurement.
#pragma once

#include <tilecast/profile.h>

#include "base/integers.h"

namespace tilecast {

/// Measured when first asked for, in a fraction of a second, and then remembered.
MachineLimits machine_limits(int threads);

/// The same for the GPU. All its levels have the bandwidth of its memory.
MachineLimits gpu_limits();

/// The nearest level in which `threads` cores have room for `bytes`.
MemoryLevel level_holding(int64_t bytes, int threads);

/// Of this process since it started; 0 if the system does not say.
int64_t peak_resident_bytes();

}  // namespace tilecast

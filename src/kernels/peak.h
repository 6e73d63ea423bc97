// A loop that runs at the machine's peak, to measure that by.
#pragma once

#include <cstdint>

namespace tilecast {

/// Does about `flops` float32 operations, as fused multiply-adds on registers alone.
void run_fmas(std::int64_t flops);

}  // namespace tilecast

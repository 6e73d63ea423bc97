// Loops that run at the machine's peak and at its bandwidth, to measure those by.
#pragma once

#include <tilecast/dtype.h>

#include <cstdint>

namespace tilecast {

/// Does about `flops` operations on float32, float64 or int16, as multiply-adds on registers alone.
void run_fmas(std::int64_t flops, DType dtype = DType::float32);

/// The streaming loops take a multiple of this many floats, which start on a cache line.
inline constexpr std::int64_t kStreamedFloats = 128;

void run_reads(const float* data, std::int64_t size, std::int64_t passes);
/// Reads and writes each float.
void run_updates(float* data, std::int64_t size, std::int64_t passes);

}  // namespace tilecast

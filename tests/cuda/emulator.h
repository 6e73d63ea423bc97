// A stand-in for NVIDIA's driver, NVRTC, cuBLASLt and cuDNN that runs on the CPU, so that the back
// end can be tested without a GPU. It follows their manuals, and refuses what those rule out. All
// work is done by the time that its call returns.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace emulator {

/// Runs `work`, or records it if the stream is being captured.
void submit(CUstream stream, std::function<void()> work);

struct Grid {
  unsigned blocks, threads, shared_bytes;
};

/// Runs every thread of `kernel`, which was compiled into `library` with primitives.cuh.
void run_grid(void* library, void* kernel, Grid grid, const std::vector<std::int64_t>& arguments);

}  // namespace emulator

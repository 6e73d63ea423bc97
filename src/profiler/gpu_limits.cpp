// The GPU's limits, by measurement.
#include <algorithm>
#include <limits>

#include "base/accelerator.h"
#include "ops/assemble.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "profiler/machine.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

/// The milliseconds of `op` on `inputs` square matrices. No profile sees it.
double gpu_ms(const Op& op, int inputs, DType dtype, int64_t side, bool tensor_cores) {
  constexpr int kTrials = 4;
  Schedule schedule(1, {.tensor_cores = tensor_cores}, nullptr, Device::cuda);
  schedule.call(op, std::vector(inputs, schedule.temporary(dtype, Layout::dense({side, side}))));
  const Step& step = schedule.steps().front();
  std::vector<Tensor> memory;
  std::vector<std::byte*> addresses;
  schedule.buffers().push_back({Buffer::Kind::temporary, step.scratch_bytes(1)});
  for (const Buffer& buffer : schedule.buffers()) {
    memory.push_back(empty({buffer.bytes}, DType::uint8, Device::cuda));
    addresses.push_back(address_in_storage(memory.back()));
  }
  const DeviceLaunch launch{*current_device_stream(), nullptr};
  double best_ms = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < kTrials; ++trial) {
    best_ms = std::min(best_ms, launch.stream.time([&] {
      step.kernel.run({step.locate(addresses).data(), addresses.back(), 0, &launch});
    }));
  }
  return best_ms;
}

/// Billions a second, at the first size whose time is mostly its own, and not a launch or a wait.
double gpu_rate(int64_t (*amount)(int64_t side), FunctionRef<double(int64_t side)> ms) {
  constexpr int64_t kLargestSide = 16384;
  double before = 0;
  for (int64_t side = 32;; side *= 2) {
    const double taken = ms(side);
    const bool grows = taken > 2 * std::exchange(before, taken);
    if ((taken > 0.3 && grows) || side == kLargestSide) {
      return static_cast<double>(amount(side)) / taken / 1e6;
    }
  }
}

MachineLimits measure_gpu() {
  const auto gflops = [](DType dtype, bool tensor_cores) {
    return gpu_rate([](int64_t side) { return 2 * side * side * side; },
                    [&](int64_t side) { return gpu_ms(MatMul{}, 2, dtype, side, tensor_cores); });
  };
  const double bandwidth =
      gpu_rate([](int64_t side) { return 8 * side * side; },
               [](int64_t side) { return gpu_ms(Copy{}, 1, DType::float32, side, false); });
  MachineLimits limits{.float32_gflops = gflops(DType::float32, false),
                       .float64_gflops = gflops(DType::float64, false),
                       .gpu = accelerator().name(),
                       .tf32_gflops = gflops(DType::float32, true)};
  limits.read_gb_per_s.fill(bandwidth);
  limits.gb_per_s.fill(bandwidth);
  return limits;
}

}  // namespace

MachineLimits gpu_limits() {
  static const MachineLimits limits = measure_gpu();
  return limits;
}

}  // namespace tilecast

// A prepared kernel: everything decided but the addresses.
#pragma once

#include <tilecast/device.h>
#include <tilecast/dtype.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/integers.h"

namespace tilecast {

struct DeviceLaunch;

struct Task {
  std::byte* const* data;  ///< The first element of the output, then that of each input.
  std::byte* scratch;      ///< This thread's own, starting on a cache line.
  int64_t index;
  const DeviceLaunch* launch = nullptr;  ///< For a device's kernel, whose one task queues it.

  template <class T>
  T* operand(int i) const {
    return reinterpret_cast<T*>(data[i]);
  }
};

/// Tasks are independent, and no result depends on which thread runs which.
struct Kernel {
  std::string_view name;
  int64_t tasks = 1;
  int64_t scratch_bytes = 0;  ///< For each thread.
  int64_t flops = 0;          ///< That it really does. A multiply-add is two.
  std::function<void(const Task&)> run;

  // For profiles.
  std::string_view algorithm = "direct";
  std::optional<DType> compute;  ///< Of its arithmetic, where that is not its first input's dtype.
  bool matrix = false;           ///< Whether it runs on the matrix microkernel.
  std::optional<int64_t> bytes;  ///< Read and written, where that is not each operand once.
  std::function<std::string()> loops;  ///< In words, if it can say. Valid while `run` lives.

  Device device = Device::cpu;
  bool may_fault = false;  ///< Whether a device's kernel may meet bad data, and leave a Fault.
  /// Whether a task may use what its thread's last one left in the scratch memory. The first int64
  /// there is 0 when the kernel starts.
  bool remembers = false;
};

/// A task that streams this many bytes takes a few microseconds, several times the cost of handing
/// it to another core. Less work than two of them stays on one thread.
inline constexpr int64_t kTaskBytes = 64 << 10;

/// The same for matrix work: about two microseconds of one core.
inline constexpr int64_t kTaskFlops = 400'000;

/// Into how many blocks of at most `most` to cut `tiles`, where each block goes with `others`
/// pieces of work: enough for equal shares among `threads`, or so many that it hardly matters.
constexpr int64_t even_row_blocks(int64_t tiles, int64_t most, int64_t others, int64_t threads) {
  int64_t blocks = ceil_div(tiles, most);
  while (blocks < tiles && others * blocks % threads != 0 && others * blocks < 8 * threads) {
    ++blocks;
  }
  return blocks;
}

/// Into how many tasks to deal `items` that each stream `item_bytes`.
constexpr int64_t task_count(int64_t items, int64_t item_bytes) {
  const int64_t worthwhile = items * item_bytes / kTaskBytes;
  return worthwhile < 1 ? 1 : (worthwhile < items ? worthwhile : items);
}

}  // namespace tilecast

// What all of the GPU's kernels are launched with.
#pragma once

#include <bit>
#include <memory>
#include <mutex>
#include <vector>

#include "base/accelerator.h"
#include "base/long_work.h"
#include "cuda/libraries.h"
#include "kernels/kernel.h"

namespace tilecast::cuda {

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// The status of `destroy` is dropped: at exit the driver may have gone first.
template <class Handle>
Owned<Handle> owned(Handle handle, auto* destroy) {
  return {handle, destroy};
}

inline CUstream handle_of(const DeviceStream& stream) {
  return std::bit_cast<CUstream>(stream.handle());
}

/// The widest load, in bytes.
inline constexpr int64_t kPackBytes = 16;
/// NVIDIA's libraries want their workspaces to start on a multiple of this.
inline constexpr int64_t kWorkspaceAlignment = 256;

constexpr int64_t scratch_for(int64_t workspace_bytes) {
  return workspace_bytes > 0 ? workspace_bytes + kWorkspaceAlignment : 0;
}
inline std::byte* workspace_of(const Task& task) {
  return task.scratch + -std::bit_cast<std::uintptr_t>(task.scratch) % kWorkspaceAlignment;
}

using Launcher = std::function<void(const Task&)>;

/// Runs `aligned` where each operand starts on a multiple of its entry in `bytes`, and otherwise
/// what `make_other` gives when that first happens. So no plan depends on addresses.
inline Launcher by_alignment(std::vector<int64_t> bytes, Launcher aligned,
                             std::function<Launcher()> make_other) {
  struct Other {
    std::mutex making;
    Launcher launcher;
  };
  return [bytes = std::move(bytes), aligned = std::move(aligned), make = std::move(make_other),
          other = std::make_shared<Other>()](const Task& task) {
    std::uintptr_t excess = 0;
    for (int i = 0; i < count(bytes); ++i) {
      excess |= std::bit_cast<std::uintptr_t>(task.data[i]) & (bytes[i] - 1);
    }
    if (excess == 0) return aligned(task);
    const LongWork compiling;
    if (const std::lock_guard lock(other->making); !other->launcher) other->launcher = make();
    other->launcher(task);
  };
}

}  // namespace tilecast::cuda

// Checking indices and turning them into offsets.
#include "kernels/indexing.h"

#include <utility>

namespace tilecast {
namespace {

/// Stores `offset_of(indices, i)` for each i below `size`.
Kernel resolving_kernel(int64_t size, const auto& offset_of) {
  const int64_t tasks = task_count(size, 2 * sizeof(int64_t));
  return {.name = "check_indices", .tasks = tasks, .run = [=](const Task& task) {
            const Range part = even_part(size, tasks, task.index);
            int64_t* __restrict offsets = task.operand<int64_t>(0);
            const int64_t* indices = task.operand<int64_t>(1);
            for (int64_t i = part.begin; i < part.end; ++i) offsets[i] = offset_of(indices, i);
          }};
}

}  // namespace

Kernel offsets_kernel(int64_t tuples, std::vector<IndexedAxis> axes) {
  if (axes.size() == 1) {
    return resolving_kernel(tuples, [axis = axes[0]](const int64_t* indices, int64_t i) {
      return axis.offset(indices[i]);
    });
  }
  return resolving_kernel(tuples, [axes = std::move(axes)](const int64_t* indices, int64_t i) {
    int64_t offset = 0;
    indices += i * count(axes);
    for (const IndexedAxis& axis : axes) offset += axis.offset(*indices++);
    return offset;
  });
}

Kernel unravel_kernel(int64_t size, const IndexedAxis& flat, const Layout& table) {
  const MergedAxes axes({&table, 1}, iota(table.rank()));
  return resolving_kernel(size, [=](const int64_t* indices, int64_t i) {
    int64_t offset = 0;
    axes.locate(flat.position(indices[i]), &offset);
    return offset;
  });
}

}  // namespace tilecast

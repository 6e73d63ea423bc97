// The canonical packing of a right-hand matrix: [depth, columns] as [panels, depth, kPanel].
#include "kernels/panels.h"

#include <tilecast/dtype.h>

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/microkernel.h"

namespace tilecast {

void pack_panels(float* panels, const Plane& matrix, int64_t depth, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kPanel, panels += depth * kPanel) {
    const int64_t width = std::min(kPanel, columns - column);
    if (width < kPanel) std::fill_n(panels, depth * kPanel, 0.0F);
    copy_plane({reinterpret_cast<std::byte*>(panels), kPanel, 1},
               matrix.from(0, column, sizeof(float)), depth, width, sizeof(float));
  }
}

Kernel pack_kernel(const Layout& matrices) {
  const int rank = matrices.rank();
  const int64_t depth = matrices.shape[rank - 2];
  const int64_t columns = matrices.shape[rank - 1];
  const int64_t panels = ceil_div(columns, kPanel);
  const MergedAxes batch(std::span(&matrices, 1), iota(rank - 2));
  const int64_t total = batch.numel() * panels;
  const int64_t tasks = task_count(total, depth * kPanel * size_of(DType::float32));
  return {.name = "pack", .tasks = tasks, .run = [=](const Task& task) {
            const Range part = even_part(total, tasks, task.index);
            for (int64_t panel = part.begin; panel < part.end; ++panel) {
              int64_t offset = 0;
              batch.locate(panel / panels, &offset);
              const Plane matrix{task.data[1] + offset * size_of(DType::float32),
                                 matrices.strides[rank - 2], matrices.strides[rank - 1]};
              const Range span = block_part(columns, kPanel, panel % panels);
              pack_panels(task.operand<float>(0) + panel * depth * kPanel,
                          matrix.from(0, span.begin, sizeof(float)), depth, span.size());
            }
          }};
}

}  // namespace tilecast

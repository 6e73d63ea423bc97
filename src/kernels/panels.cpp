// The canonical packing of a right-hand matrix: [depth, columns] as [panels, depth, kPanel].
#include "kernels/panels.h"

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

}  // namespace tilecast

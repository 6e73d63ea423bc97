// The canonical packing of a right-hand matrix: [depth, columns] as [panels, depth, kPanel].
#include "kernels/panels.h"

#include <algorithm>
#include <cstring>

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

void pack_from_afar(float* panels, const Plane& matrix, int64_t depth, int64_t columns) {
  // The hardware does not prefetch from one row to the next. So many cover the latency of memory.
  constexpr int64_t kRowsAhead = 16;
  const bool has_gaps = matrix.column_stride == 1 && matrix.row_stride > columns;
  const int64_t whole = has_gaps ? columns / kPanel * kPanel : 0;
  for (int64_t row = 0; row < depth && whole > 0; ++row) {
    const float* from = matrix.as<float>() + row * matrix.row_stride;
    for (int64_t column = 0; column < whole; column += kPanel) {
      prefetch(from + column, kRowsAhead * matrix.row_stride, sizeof(float));
      std::memcpy(panels + column * depth + row * kPanel, from + column, kPanel * sizeof(float));
    }
    prefetch(from + columns - 1, kRowsAhead * matrix.row_stride, sizeof(float));
  }
  pack_panels(panels + whole * depth, matrix.from(0, whole, sizeof(float)), depth, columns - whole);
}

}  // namespace tilecast

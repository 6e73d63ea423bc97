// The matrix engine: blocking and threading around the microkernel, for products, convolutions
// and pooling alike.
#pragma once

#include <optional>
#include <vector>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/narrow_weights.h"
#include "kernels/window_rows.h"

namespace tilecast {

/// A batch of products. Every layout starts with the same batch axes. The kernel's
/// operands are C, A, B and the extras.
struct Product {
  Combine combine = Combine::dot;
  Layout c;  ///< [batch..., rows, columns], with contiguous columns.
  Layout a;  ///< [batch..., rows, depth]. Under a window only the batch axes count.
  Layout b;  ///< [batch..., depth, columns], or [batch..., panels, depth, kPanel] if packed.
  bool packed = true;
  bool prefetches = true;
  int64_t int16_depth = 0;  ///< Unless 0, A and B are quantised, and so many words are blocks.
  /// Whether A and B are words as microkernel_bytes takes them. Their layouts count words.
  bool bytes = false;
  WeightFormat weights;  ///< Of a packed B.
  std::optional<WindowRows> window;
  /// Unless empty, the rows of an unpacked B that go with each tap of the window start here.
  std::vector<int64_t> b_taps;
  std::vector<Layout> extras;  ///< The epilogue's other inputs, each in the shape of C.
  Tiling tiling = {};          ///< Its axes are the depth, the rows and the columns.
  /// Whether it is multiplied in pairs. The survey of B then follows the extras.
  bool paired = false;
};

/// `threads` shapes the tasks, but not the order of any sum.
Kernel product_kernel(std::string_view name, Product product, Epilogue epilogue, int threads);

}  // namespace tilecast

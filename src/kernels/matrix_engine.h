// The matrix engine: blocking and threading around the microkernel, for products, convolutions
// and pooling alike.
#pragma once

#include <optional>
#include <vector>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/narrow_weights.h"
#include "kernels/quantize.h"
#include "kernels/window_rows.h"

namespace tilecast {

/// A batch of products. Every layout starts with the same batch axes. The kernel's
/// operands are C, A, B and the extras.
struct Product {
  enum OperandIndex : std::uint8_t { kC, kA, kB, kFirstExtra };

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
  /// If set, A is one matrix that is quantised on the way in. `a` has its row stride, but counts
  /// the words that it becomes. The quantiser's two operands follow the extras.
  std::optional<Quantizer> quantizer;
  /// Whether it is multiplied in pairs. The survey of B is then the last operand.
  bool paired = false;
};

/// Where B is the smaller part of the traffic, each thread keeps to its rows, which it has just
/// written and will read again in the next layer.
constexpr bool is_split_by_rows(int64_t rows, int64_t depth, int64_t columns) {
  return depth * columns < rows * (depth + columns);
}

/// `threads` shapes the tasks, but not the order of any sum.
Kernel product_kernel(std::string_view name, Product product, Epilogue epilogue, int threads);

}  // namespace tilecast

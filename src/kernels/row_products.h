// Products of a few rows with a matrix that is read where it lies, since packing would cost more.
#pragma once

#include "kernels/online_softmax.h"

namespace tilecast {

/// Each takes `few` rows of `out` and of `x`, and `rows` of `matrix`. No row's result depends on
/// which others go with it.
struct RowProducts {
  /// So many rows of four sums each fit AVX2's registers.
  static constexpr int64_t kMostRows = 3;
  using Function = void (*)(const FloatRows& out, const FloatRows& x, int64_t few,
                            const FloatRows& matrix, int64_t rows);

  Function dot_rows;  ///< out = x times the transpose of `matrix`.
  Function add_rows;  ///< out += x times `matrix`.
};

RowProducts row_products();

}  // namespace tilecast

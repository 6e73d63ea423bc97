// Products of one row with a matrix that is read where it lies, since packing would cost more.
#pragma once

#include "kernels/online_softmax.h"

namespace tilecast {

struct RowProducts {
  /// out[r] = the dot product of `x` with row r of `matrix`.
  void (*dot_rows)(float* out, const float* x, const FloatRows& matrix, int64_t rows);
  /// Adds row r of `matrix` times weights[r] to `out`, for each r.
  void (*add_rows)(float* out, const float* weights, const FloatRows& matrix, int64_t rows);
};

RowProducts row_products();

}  // namespace tilecast

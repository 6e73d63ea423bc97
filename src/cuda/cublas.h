// Matrix products by cuBLASLt.
#pragma once

#include <tilecast/layout.h>

#include <optional>

#include "kernels/kernel.h"

namespace tilecast::cuda {

/// Whether cuBLASLt can read `matrices`, [batch, rows, columns], where they lie.
bool is_blas_layout(const Layout& matrices);

/// out = a b + bias + addend. All are [batch, rows, columns] of one floating dtype; `out` and
/// `addend` have contiguous rows. The operands are out, a and b, then those of the others that
/// exist.
struct Gemm {
  DType dtype;
  Layout out, a, b;
  bool tensor_cores = false;  ///< Whether float32 factors may be rounded to TF32.
  bool has_bias = false;      ///< A contiguous row.
  std::optional<Layout> addend;
};

Kernel gemm_kernel(const Gemm& gemm);

}  // namespace tilecast::cuda

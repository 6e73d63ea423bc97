// Determinants, by elimination with partial pivoting.
#include "ops/determinant.h"

#include <algorithm>
#include <cmath>

#include "ops/schedule.h"

namespace tilecast {
namespace {

/// Overwrites the matrix. The exponent is kept apart, so that no partial product overflows.
double eliminate(double* a, int64_t n) {
  double fraction = 1;
  int exponent = 0;
  for (int64_t k = 0; k < n; ++k) {
    double* const row = a + k * n;
    double* best = row;
    for (double* other = row + n; other < a + n * n; other += n) {
      if (std::abs(other[k]) > std::abs(best[k]) || std::isnan(other[k])) best = other;
    }
    if (best != row) std::swap_ranges(row + k, row + n, best + k);
    int shift = 0;
    fraction = std::frexp(fraction * (best != row ? -row[k] : row[k]), &shift);
    exponent += std::isfinite(fraction) ? shift : 0;
    for (double* other = row + n; row[k] != 0 && other < a + n * n; other += n) {
      const double factor = other[k] / row[k];
#pragma omp simd
      for (int64_t j = k + 1; j < n; ++j) other[j] -= factor * row[j];
    }
  }
  return std::ldexp(fraction, exponent);
}

}  // namespace

void Determinant::infer(Inference& in) {
  check(in.dtype(0) == DType::float64, "the matrices must be float64, but are {}", in.dtype(0));
  const Shape& shape = in.shape(0);
  check(shape.size() >= 2 && !differ(shape.back(), shape[shape.size() - 2]),
        "{} must hold square matrices", in.describe(0));
  in.set_shape(shape.slice(0, shape.size() - 2));
}

Operand Determinant::prepare(Call& call) {
  const Operand out = call.allocate(iota(call.rank(0) - 2));
  const int64_t n = call[0].shape().back();
  const int64_t matrices = out.layout.numel();
  const int64_t tasks = task_count(matrices, 4 * n * n * n);
  const auto run = [=](const Task& task) {
    auto* const copy = reinterpret_cast<double*>(task.scratch);
    const Range part = even_part(matrices, tasks, task.index);
    for (int64_t i = part.begin; i < part.end; ++i) {
      std::copy_n(task.operand<double>(1) + i * n * n, n * n, copy);
      task.operand<double>(0)[i] = eliminate(copy, n);
    }
  };
  call.schedule.launch({"determinant", tasks, n * n * 8, matrices * n * n * n * 2 / 3, run},
                       {out, call.schedule.contiguous(call[0])});
  return out;
}

}  // namespace tilecast

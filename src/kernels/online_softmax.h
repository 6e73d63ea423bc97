// The row operations of a softmax that sees its row a block at a time.
#pragma once

#include <array>
#include <limits>

#include "kernels/microkernel.h"

namespace tilecast {

struct RunningSoftmax {
  float top = -std::numeric_limits<float>::infinity();  ///< The largest score so far.
  float sum = 0;                                        ///< Of exp(score - top).
};

struct FloatRows {
  float* data;
  int64_t stride;
  int64_t columns;
};

/// A score as its product times `factor`, plus its element of each of `shifts` that has data.
struct LinearScore {
  float factor = 1;
  std::array<Addend, 2> shifts;
};

struct OnlineSoftmax {
  /// Turns `rows` rows of products into weights relative to their new tops. `results`, the sums
  /// that were weighted relative to the old tops, are brought into line unless they have no
  /// columns.
  void (*absorb)(const FloatRows& scores, const LinearScore& linear, const FloatRows& results,
                 RunningSoftmax* states, int64_t rows);
  void (*scale)(float* row, int64_t size, float factor);
  /// The Euclidean norm, which is not finite if any element is not.
  float (*norm)(const float* values, int64_t size);
};

OnlineSoftmax online_softmax();

}  // namespace tilecast

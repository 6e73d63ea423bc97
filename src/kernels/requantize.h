// The way from integer sums to floats, and from floats to bytes, each in one pass.
#pragma once

#include <limits>
#include <optional>

#include "expr/quantization.h"
#include "kernels/kernel.h"
#include "layout/strided_loop.h"

namespace tilecast {

/// What usually follows an integer product, in this order. Operands are numbers of planes, where 0
/// is the result's and means none.
struct Requantization {
  /// A value for each column, or one for all: an operand's, or else a constant's.
  template <class T>
  struct ByColumn {
    T constant;
    int operand = 0;
  };
  struct Bounds {
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();
  };

  ByColumn<std::int32_t> offset{0};
  int row_sums = 0;  ///< One int32 for each row, which is added times `row_factor`.
  ByColumn<std::int32_t> row_factor{0};
  ByColumn<float> scale{1};
  ByColumn<float> bias{-0.0F};
  /// To bytes and back, within `inner_bounds`.
  std::optional<ByteScaling> inner;
  Bounds inner_bounds;
  int residual = 0;  ///< Of float32, or of bytes if it has a scaling.
  std::optional<ByteScaling> residual_scaling;
  Bounds bounds;
  std::optional<ByteScaling> outer;  ///< If missing, the result is float32.
};

/// Does all that to tiles of sums, whose rows are padded to whole panels.
class Requantizer {
 public:
  explicit Requantizer(const Requantization& how);

  /// The result may replace the sums or the residual.
  void operator()(const Plane& sums, const Plane* planes, int64_t rows, int64_t columns) const {
    run_(folded_, sums, planes, rows, columns);
  }

  /// Each scale is folded into the step before it, so values and bounds count in steps.
  struct Folded {
    Requantization how;
    float first_factor, inner_factor, residual_factor;
  };
  using Function = void (*)(const Folded&, const Plane&, const Plane*, int64_t, int64_t);

 private:
  Folded folded_;
  Function run_;
};

/// quantize_linear from float32 to uint8, on planes with contiguous rows.
void quantize_bytes(const Plane& out, const Plane& in, int64_t rows, int64_t columns, float scale,
                    float zero);

/// The same for `size` contiguous elements. Operands: bytes, floats, the scale, the zero point.
Kernel quantize_bytes_kernel(int64_t size);

/// Into how many parts `extremes_kernel` cuts `size` floats.
int64_t extreme_parts(int64_t size);
/// Gives the lowest and the highest of each part, taking in 0. A NaN makes both NaN.
Kernel extremes_kernel(int64_t size);
/// From those pairs, the scale and the zero point that map them all onto bytes, as two floats.
Kernel byte_range_kernel(int64_t parts);

}  // namespace tilecast

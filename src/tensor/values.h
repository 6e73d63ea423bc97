// Small tensors as lists of numbers, for shapes, axes and constants.
#pragma once

#include <tilecast/tensor.h>

#include <span>
#include <vector>

namespace tilecast {

// Both read in row-major order, whatever the strides.
std::vector<std::int64_t> to_integers(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);

/// A tensor of `dtype` with `values`, which are as many as `shape` holds.
Tensor from_integers(std::span<const std::int64_t> values, const Dims& shape,
                     DType dtype = DType::int64);
Tensor from_doubles(std::span<const double> values, const Dims& shape, DType dtype);

/// Whether `value`, without its fraction, is in the range of an integer dtype. Others take any.
bool fits(Scalar value, DType dtype);
/// `value` everywhere. Throws unless it fits.
Tensor from_scalar(Scalar value, DType dtype, const Dims& shape = {});

/// A tensor of one axis.
inline Tensor integer_list(std::span<const std::int64_t> values) {
  return from_integers(values, {static_cast<std::int64_t>(values.size())});
}
/// A tensor of no axes.
inline Tensor scalar_tensor(double value, DType dtype) {
  return from_doubles({&value, 1}, {}, dtype);
}

}  // namespace tilecast

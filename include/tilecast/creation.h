// Functions that make a new tensor: from numbers, or by joining and padding others.
#pragma once

#include <tilecast/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace tilecast {

// Without a dtype, floats give float32 and integers int64.

Tensor full(const Dims& shape, Scalar value, std::optional<DType> dtype = {});
inline Tensor zeros(const Dims& shape, DType dtype = DType::float32) {
  return full(shape, 0, dtype);
}
inline Tensor ones(const Dims& shape, DType dtype = DType::float32) {
  return full(shape, 1, dtype);
}
/// Unset, with the shape of `x` and the order of its axes in memory, unless a format is given.
Tensor empty_like(const Tensor& x, std::optional<DType> dtype = {},
                  std::optional<MemoryFormat> format = {});
/// From `start` up to, but without, `end`.
Tensor arange(Scalar start, Scalar end, Scalar step = 1, std::optional<DType> dtype = {});
/// `steps` evenly spaced numbers, the first `start` and the last `end`.
Tensor linspace(double start, double end, std::int64_t steps, DType dtype = DType::float32);
Tensor eye(std::int64_t rows, std::int64_t columns, DType dtype = DType::float32);

/// Joins along an axis that they have.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t axis = 0, const Tensor& out = {});
/// Joins along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t axis = 0, const Tensor& out = {});

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// `amounts` are before and after the last axis, then the one before it, and so on. A negative
/// one crops.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts,
           PadMode mode = PadMode::constant, Scalar value = 0);

}  // namespace tilecast

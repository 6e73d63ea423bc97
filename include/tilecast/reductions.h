// Functions that combine elements along axes, and the matrix product.
#pragma once

#include <tilecast/tensor.h>

#include <optional>

namespace tilecast {

struct ReduceOptions {
  bool keepdim = false;
  std::optional<DType> dtype = {};  ///< What the elements become first, and the result is.
  Tensor out = {};
};

// No axes stand for all. NaN propagates.

/// Integers and bools give int64, but uint64 stays.
Tensor sum(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
Tensor prod(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
Tensor mean(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
/// These two throw for an empty axis.
Tensor amax(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
Tensor amin(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
Tensor any(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
Tensor all(const Tensor& x, const Dims& axes = {}, const ReduceOptions& options = {});
/// The squared deviations from the mean, summed and divided by their number less `correction`.
Tensor var(const Tensor& x, const Dims& axes = {}, double correction = 1,
           const ReduceOptions& options = {});
/// The square root of that.
Tensor stddev(const Tensor& x, const Dims& axes = {}, double correction = 1,
              const ReduceOptions& options = {});

/// The first position of the extreme along `axis`, or else in row-major order.
Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdim = false);

/// Has the dtype that `sum` would give.
Tensor cumsum(const Tensor& x, std::int64_t axis, std::optional<DType> dtype = {},
              const Tensor& out = {});

/// NumPy's matmul.
Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& out = {});

}  // namespace tilecast

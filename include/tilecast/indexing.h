// Reading and writing at indices, and sorting, with PyTorch's names and meanings.
//
// Indices may have any integer dtype. One that is out of range throws and changes nothing, and so
// does a negative one, except in `take`. Results are new, contiguous tensors.
#pragma once

#include <tilecast/tensor.h>

#include <cstdint>

namespace tilecast {

/// For `axis` 1: result[i][j] = x[i][index[i][j]].
Tensor gather(const Tensor& x, std::int64_t axis, const Tensor& index);
/// The slices along `axis` that a list of indices names.
Tensor index_select(const Tensor& x, std::int64_t axis, const Tensor& index);
/// Elements by their numbers in row-major order.
Tensor take(const Tensor& x, const Tensor& index);
/// The rows of the matrix `weight`, in the shape of `index`.
Tensor embedding(const Tensor& weight, const Tensor& index);

// The forms that end in an underscore write to `x` and return it. Repeated indices are applied in
// their order, so the last of them wins.

/// For `axis` 1: result[i][index[i][j]] = source[i][j].
Tensor scatter(const Tensor& x, std::int64_t axis, const Tensor& index,
               const TensorOrScalar& source);
Tensor scatter_(const Tensor& x, std::int64_t axis, const Tensor& index,
                const TensorOrScalar& source);
/// The same, but adding.
Tensor scatter_add(const Tensor& x, std::int64_t axis, const Tensor& index,
                   const TensorOrScalar& source);
Tensor scatter_add_(const Tensor& x, std::int64_t axis, const Tensor& index,
                    const TensorOrScalar& source);
/// Adds `alpha` times slice i of `source` to slice index[i] along `axis`.
Tensor index_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                 Scalar alpha = 1);
Tensor index_add_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                  Scalar alpha = 1);

// Equal elements keep their order, and NaN is the largest value.

struct Sorted {
  Tensor values;
  Tensor indices;  ///< int64.
};

Tensor argsort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
Sorted sort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
/// The `k` largest elements along `axis`, or the smallest, in sorted order.
Sorted topk(const Tensor& x, std::int64_t k, std::int64_t axis = -1, bool largest = true);

}  // namespace tilecast

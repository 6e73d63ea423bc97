// The rules of dtypes that go with promote_types and result_type.
#pragma once

#include <tilecast/tensor.h>

namespace tilecast {

/// 0 for bool, 1 for integers and 2 for floats.
constexpr int kind_rank(DType dtype) { return is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

/// The dtype of a tensor that is made from `value` alone.
DType default_dtype(Scalar value);

/// Throws if `out` is of a lower kind than `result`.
void check_storable(DType result, DType out);

}  // namespace tilecast

// Running one operator at once, on tensors.
#pragma once

#include <initializer_list>
#include <span>

#include "base/function_ref.h"
#include "base/memory.h"
#include "ops/op.h"

namespace tilecast {

using Allocator = FunctionRef<Block(int64_t bytes)>;

/// The result is a view of an input if the operator needs no kernel, and otherwise lies in memory
/// from `allocate_result`.
Tensor evaluate(const Op& op, std::span<const Tensor> inputs, int threads,
                Allocator allocate_result);

/// The same with the default thread count and the memory pool.
Tensor evaluate(const Op& op, std::span<const Tensor> inputs);
inline Tensor evaluate(const Op& op, std::initializer_list<Tensor> inputs) {
  return evaluate(op, std::span(inputs.begin(), inputs.size()));
}

/// A contiguous copy.
Tensor copy_of(const Tensor& tensor);

}  // namespace tilecast

// The size of a model with its functions and bodies expanded, found without expanding them.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "onnx/proto.h"

namespace tilecast::onnx {

/// Throws if functions and bodies have come to too many nodes.
void check_expansion(int64_t nodes);

/// Throws if `nodes` would, or if they nest too deep. `function_for` is null for other operators.
void check_expanded_size(std::span<const NodeProto* const> nodes,
                         FunctionRef<const FunctionProto*(const NodeProto&)> function_for);

}  // namespace tilecast::onnx

// The operators that a .tcm file may name.
#pragma once

#include "ops/op.h"

namespace tilecast::tcm {

/// The operator of that name with its default attributes. Throws if there is none.
Op operator_named(std::string_view name);

}  // namespace tilecast::tcm

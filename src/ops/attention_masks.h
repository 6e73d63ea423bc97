// Computes once the parts of attention's score that its heads or queries share.
#pragma once

#include <vector>

#include "ops/schedule.h"

namespace tilecast {

/// `score` without the small parts that do not depend on the product. `extras`, its inputs from 1
/// on, are replaced by those of the result. `scores` is the shape of all of them.
Expr hoist_shared_parts(const Expr& score, const Dims& scores, std::vector<Operand>& extras,
                        Schedule& schedule);

}  // namespace tilecast

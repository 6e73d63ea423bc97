// The path in pairs of a product with constant weights.
#pragma once

#include "kernels/matrix_engine.h"
#include "ops/schedule.h"

namespace tilecast {

/// Whether the product is better off in pairs. If so, its `operands` gain the weights' survey.
bool add_survey_for_pairs(Schedule& schedule, const Product& product,
                          std::vector<Operand>& operands);

}  // namespace tilecast

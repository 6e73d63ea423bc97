// Checks a stage's reads, and makes harmless what `where` computes only to discard it.
#pragma once

#include "dsl/term.h"

namespace tilecast::dsl {

/// The body of `stage`, with no position that fails where its value is not used. Throws for an
/// index that can leave its tensor. With `defers`, plans and runs check those instead.
Term checked_body(const Term& stage, bool defers);

}  // namespace tilecast::dsl

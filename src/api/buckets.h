// From the sizes that a user names to the input shapes that are planned ahead.
#pragma once

#include <tilecast/model.h>

#include "runtime/executable.h"

namespace tilecast {

/// Plans for every combination of the sizes. A dynamic axis that no key covers has size 1.
void prepare_buckets(Executable& executable, const Buckets& buckets);

}  // namespace tilecast

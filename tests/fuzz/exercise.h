// Loading a model from bytes that may be anything, and running what loads.
#pragma once

#include <tilecast/model.h>

#include <span>

namespace tilecast::fuzz {

/// Returns for a model and for a tilecast::Error. Any other exception is a fault.
void exercise(std::span<const std::byte> contents, LoadOptions options);

}  // namespace tilecast::fuzz

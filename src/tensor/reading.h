// Reading through a deferred copy, from its source.
#pragma once

#include "tensor/storage.h"

namespace tilecast {

/// The elements of a tensor, on axes that may be finer than its own. While this lives, a write to
/// the source waits.
struct Reading {
  /// Where `x` is not deferred, or cannot be read through, it reads as itself.
  explicit Reading(const Tensor& x);

  /// The finer axes of `axis`.
  Dims axes_of(int axis) const;

  std::shared_ptr<const Deferral> deferral;  ///< Null if it reads as itself.
  Tensor fine;
  Dims starts;  ///< As in Grouped, and empty if it reads as itself.
};

}  // namespace tilecast

// Reading through a deferred copy, from its source.
#include "tensor/reading.h"

#include "layout/grouped.h"

namespace tilecast {

Reading::Reading(const Tensor& x) : deferral(storage_of(x).deferral()), fine(x) {
  if (!deferral) return;
  const Tensor& source = deferral->source;
  const std::optional<Grouped> grouped =
      source.dtype() == x.dtype() ? compose(x.layout(), source.layout()) : std::nullopt;
  if (grouped) {
    fine = source.with_layout(grouped->layout);
    starts = grouped->starts;
  } else {
    deferral = nullptr;
  }
}

Dims Reading::axes_of(int axis) const {
  if (!deferral) return {axis};
  Dims axes;
  for (std::int64_t at = starts[axis]; at < starts[axis + 1]; ++at) axes.push_back(at);
  return axes;
}

}  // namespace tilecast

// A view of a row-major copy, expressed in the memory that the copy would be made from.
#pragma once

#include <tilecast/layout.h>

#include <optional>

namespace tilecast {

/// A layout whose adjacent axes are grouped into logical ones.
struct Grouped {
  Layout layout;
  Dims starts;  ///< Logical axis i is the axes from starts[i] up to starts[i + 1].
};

/// `view` addresses the elements of `source` as they would lie in row-major order. Gives the same
/// elements where they lie in `source`, unless the view cuts its axes unevenly.
std::optional<Grouped> compose(const Layout& view, const Layout& source);

/// The shape that splitting the axes of either can give, without unit axes. Both have equally many
/// elements, and not 0.
std::optional<Dims> common_refinement(const Dims& a, const Dims& b);

}  // namespace tilecast

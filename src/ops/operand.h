// A tensor that has a layout but no address yet.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include <string_view>

namespace tilecast {

struct Operand {
  DType dtype = DType::float32;
  Layout layout;
  int buffer = -1;        ///< Of the schedule that it belongs to.
  std::string_view name;  ///< For messages.

  const Dims& shape() const { return layout.shape; }
  int rank() const { return layout.rank(); }
  /// Another view of the same buffer.
  Operand with(const Layout& view) const { return {dtype, view, buffer}; }
};

}  // namespace tilecast

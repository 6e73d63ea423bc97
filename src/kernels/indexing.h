// Reading and writing at places that come from data. Indices are int64.
#pragma once

#include <tilecast/dtype.h>

#include <vector>

#include "kernels/kernel.h"
#include "layout/axes.h"

namespace tilecast {

/// An axis of a table that indices pick from.
struct IndexedAxis {
  int64_t size;  ///< Negative where the indices have been checked already.
  int64_t stride;
  int64_t number;  ///< For messages.
  bool wraps;      ///< Whether an index may count from the end.

  /// Of an index that may be out of range.
  int64_t unchecked_position(int64_t index) const {
    return index + (index >> 63 & (wraps ? size : 0));
  }
  /// Throws for an index out of range.
  int64_t position(int64_t index) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size)) [[likely]]
      return index;
    const int64_t at = unchecked_position(index);
    if (size >= 0 && (at < 0 || at >= size)) throw_bad_index(index, size, number);
    return at;
  }
  int64_t offset(int64_t index) const { return position(index) * stride; }
};

/// For indices that are offsets from one of the next two kernels.
inline constexpr IndexedAxis kOffsets{-1, 1, 0, false};

/// Turns `tuples` contiguous tuples, with an index for each of `axes`, into as many offsets.
Kernel offsets_kernel(int64_t tuples, std::vector<IndexedAxis> axes);

/// Turns `size` contiguous indices into `flat`, the row-major order of `table`, into offsets.
Kernel unravel_kernel(int64_t size, const IndexedAxis& flat, const Layout& table);

/// The layouts have one shape, and `table` has stride 0 on the axes that the indices stand for.
struct Lookup {
  Layout plain;  ///< What is not indexed.
  Layout table;
  Layout indices;
  IndexedAxis axis;
  int64_t table_span;  ///< From its lowest element to its highest.
};

/// plain = table[indices], without gaps. The operands are plain, table and indices.
Kernel gather_kernel(const Lookup& lookup, int64_t element_size);

/// What a scatter makes of the element that is there and the new one.
enum class Update : std::uint8_t { replace, add, multiply, max, min };

/// Updates table[indices], where `lookup.plain` is the layout of the updates. Those at one place
/// are applied in a fixed order, which along one axis is that of the indices. A bad index leaves
/// the table partly updated. The operands are table, updates and indices.
Kernel scatter_kernel(Update update, DType dtype, const Lookup& lookup, int threads);

}  // namespace tilecast

// NumPy's subscripts: slices, new axes, integer arrays and masks, for reading and assigning.
#pragma once

#include <tilecast/tensor.h>

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>

namespace tilecast {

/// One entry of a subscript. It refers to a tensor, as a string_view does to a string.
struct Index {
  enum class Kind : std::uint8_t { integer, slice, new_axis, ellipsis, tensor };

  Index() = default;
  Index(std::int64_t position) : kind(Kind::integer), start(position) {}
  /// Integers pick positions, and bools are a mask.
  Index(const Tensor& indices) : kind(Kind::tensor), tensor(&indices) {}
  explicit Index(Kind kind) : kind(kind) {}

  /// Python's `start:stop:step`.
  static Index slice(std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
                     std::int64_t step = 1) {
    constexpr std::int64_t kFar = std::numeric_limits<std::int64_t>::max();
    Index index(Kind::slice);
    index.start = start.value_or(step < 0 ? kFar : 0);
    index.stop = stop.value_or(step < 0 ? -kFar : kFar);
    index.step = step;
    return index;
  }
  static Index new_axis() { return Index(Kind::new_axis); }
  static Index ellipsis() { return Index(Kind::ellipsis); }

  Kind kind;
  std::int64_t start, stop, step;
  const Tensor* tensor;
};

/// `x[subscript]`: a view, unless an entry is a tensor.
Tensor index(const Tensor& x, std::span<const Index> subscript);
inline Tensor index(const Tensor& x, std::initializer_list<Index> subscript) {
  return index(x, std::span(subscript.begin(), subscript.size()));
}

/// `x[subscript] = value`. Of values for one position, the last stays. An error changes nothing.
void index_put(const Tensor& x, std::span<const Index> subscript, TensorOrScalar value);
inline void index_put(const Tensor& x, std::initializer_list<Index> subscript,
                      TensorOrScalar value) {
  index_put(x, std::span(subscript.begin(), subscript.size()), value);
}

/// The positions of the elements that are not zero, one to a row. Waits for `x`, even on a stream.
Tensor nonzero(const Tensor& x);

}  // namespace tilecast

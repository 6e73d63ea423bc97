// Where the elements of a tensor lie in its storage.
#pragma once

#include <tilecast/dims.h>

#include <cstdint>
#include <optional>
#include <utility>

namespace tilecast {

/// A pure value. Element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ...,
/// counted in elements. The view methods expect valid axes and ranges.
struct Layout {
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;

  /// Row-major. Throws if a size is negative or the element count overflows.
  static Layout dense(const Dims& shape);
  /// Without gaps, with the axes nested as in `order`, outermost first.
  static Layout dense(const Dims& shape, const Dims& order);

  int rank() const { return shape.size(); }
  std::int64_t numel() const;
  /// Whether the elements lie in row-major order without gaps.
  bool is_contiguous() const;
  /// The axes from the largest stride to the smallest. Unit and broadcast axes keep their places.
  Dims axis_order() const;
  /// The lowest position that is addressed, and one past the highest.
  std::pair<std::int64_t, std::int64_t> extent() const;

  Layout permuted(const Dims& axes) const;
  Layout sliced(std::int64_t axis, std::int64_t start, std::int64_t count,
                std::int64_t step = 1) const;
  /// Drops `axis`, keeping position `index` of it.
  Layout selected(std::int64_t axis, std::int64_t index) const;
  Layout with_axis(std::int64_t axis, std::int64_t size = 1, std::int64_t stride = 0) const;
  Layout broadcast_to(const Dims& target) const;
  /// The same elements in row-major order under another shape, if strides can express that.
  std::optional<Layout> reshaped(const Dims& target) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

}  // namespace tilecast

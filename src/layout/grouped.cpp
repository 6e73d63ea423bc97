// A view of a row-major copy, expressed in the memory that the copy would be made from.
#include "layout/grouped.h"

#include <algorithm>
#include <cstdlib>

#include "layout/axes.h"

namespace tilecast {

// A row-major position is a number with one digit for each axis of the source. The view is linear
// in the source's strides as long as no digit ever carries.
std::optional<Grouped> compose(const Layout& view, const Layout& source) {
  if (view.numel() == 0) return std::nullopt;
  const MergedAxes digits(std::span(&source, 1), iota(source.rank()));
  const Dims& strides = digits.strides[0];
  const Dims weights = Layout::dense(digits.shape).strides;
  Grouped result{{.offset = source.offset}};
  Dims lowest;
  for (int digit = 0; digit < weights.size(); ++digit) {
    lowest.push_back(view.offset / weights[digit] % digits.shape[digit]);
    result.layout.offset += lowest.back() * strides[digit];
  }
  Dims highest = lowest;
  if (view.rank() == kMaxRank) return std::nullopt;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int start = result.layout.rank();
    result.starts.push_back(start);
    int64_t size = view.shape[axis];
    int64_t stride = size == 1 ? 0 : view.strides[axis];
    do {
      if (result.layout.rank() == kMaxRank) return std::nullopt;
      if (stride == 0) {
        result.layout = result.layout.with_axis(start, size);
        break;
      }
      int digit = 0;
      while (weights[digit] > std::abs(stride)) ++digit;
      const int64_t step = stride / weights[digit];
      const int64_t piece = std::min(size, ceil_div(digits.shape[digit], std::abs(step)));
      (step < 0 ? lowest : highest)[digit] += (piece - 1) * step;
      const bool carries = lowest[digit] < 0 || highest[digit] >= digits.shape[digit];
      if (carries || stride % weights[digit] != 0 || piece == 1 || size % piece != 0) return {};
      result.layout = result.layout.with_axis(start, piece, step * strides[digit]);
      size /= piece;
      stride *= piece;
    } while (size > 1);
  }
  result.starts.push_back(result.layout.rank());
  return result;
}

std::optional<Dims> common_refinement(const Dims& a, const Dims& b) {
  Dims result;
  const int64_t* next_a = a.begin();
  const int64_t* next_b = b.begin();
  for (int64_t left_a = 1, left_b = 1;;) {
    while (left_a == 1 && next_a != a.end()) left_a = *next_a++;
    while (left_b == 1 && next_b != b.end()) left_b = *next_b++;
    const int64_t size = std::min(left_a, left_b);
    if (size == 1) return result;
    if (std::max(left_a, left_b) % size != 0 || result.size() == kMaxRank) return std::nullopt;
    result.push_back(size);
    left_a /= size;
    left_b /= size;
  }
}

}  // namespace tilecast

// Eager calls that make a new tensor: from numbers, or by joining and padding others.
#include <tilecast/creation.h>
#include <tilecast/elementwise.h>

#include <array>

#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/eager.h"
#include "tensor/promotion.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace tilecast {

Tensor full(const Dims& shape, Scalar value, std::optional<DType> dtype) {
  // So few are set before a kernel would have been found.
  constexpr int64_t kFew = 256;
  const DType type = dtype.value_or(default_dtype(value));
  if (Layout::dense(shape).numel() <= kFew) return from_scalar(value, type, shape);
  return empty(shape, type).fill_(value);
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype, std::optional<MemoryFormat> format) {
  const Dims order = format ? format_order(*format, x.dim()) : x.layout().axis_order();
  return empty(pick(x.shape(), order), dtype.value_or(x.dtype()), x.device())
      .permute(inverse(order));
}

Tensor arange(Scalar start, Scalar end, Scalar step, std::optional<DType> dtype) {
  const DType natural = result_type({start, end, step});
  const DType wide = is_floating(natural) ? DType::float64 : DType::int64;
  return evaluate(Arange{},
                  {from_scalar(start, wide), from_scalar(end, wide), from_scalar(step, wide)})
      .to(dtype.value_or(natural));
}

Tensor linspace(double start, double end, int64_t steps, DType dtype) {
  check(steps >= 0, "steps is {}, but may not be negative", steps);
  const Tensor values = arange(0, steps, 1, DType::float64);
  values *= steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
  values += start;
  if (steps > 1) values.select(0, -1).fill_(end);
  return values.to(dtype);
}

Tensor eye(int64_t rows, int64_t columns, DType dtype) {
  Tensor matrix = zeros({rows, columns}, dtype);
  matrix.diagonal().fill_(1);
  return matrix;
}

Tensor cat(const std::vector<Tensor>& tensors, int64_t axis, const Tensor& out) {
  check(!tensors.empty(), "there must be at least one tensor to join");
  DType dtype = tensors[0].dtype();
  for (const Tensor& piece : tensors) dtype = promote_types(dtype, piece.dtype());
  std::vector<Tensor> pieces;
  pieces.reserve(tensors.size());
  for (const Tensor& piece : tensors) pieces.push_back(piece.to(dtype));
  return evaluate(Concat{axis}, pieces, out);
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t axis, const Tensor& out) {
  std::vector<Tensor> pieces;
  pieces.reserve(tensors.size());
  for (const Tensor& piece : tensors) {
    check(piece.shape() == tensors[0].shape(), "stack needs one shape, but got {} and {}",
          tensors[0].shape(), piece.shape());
    pieces.push_back(piece.unsqueeze(axis));
  }
  return cat(pieces, axis, out);
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadMode mode, Scalar value) {
  const int rank = x.dim();
  check(amounts.size() % 2 == 0 && count(amounts) <= 2 * rank,
        "there are {} amounts, but shape {} takes up to {} pairs", amounts.size(), x.shape(), rank);
  std::vector<int64_t> sides(2 * rank);
  for (int i = 0; i < count(amounts); ++i) sides[i % 2 * rank + rank - 1 - i / 2] = amounts[i];
  constexpr std::array kModes{Pad::Mode::constant, Pad::Mode::reflect, Pad::Mode::edge,
                              Pad::Mode::wrap};
  return evaluate(Pad{kModes.at(static_cast<std::size_t>(mode))},
                  {x, integer_list(sides), from_scalar(value, x.dtype())});
}

}  // namespace tilecast

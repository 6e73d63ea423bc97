// The matrix product as an eager call, and how it reads through deferred copies.
//
// Finer batch, row and column axes all become batch axes. A depth of two or three finer axes is
// read as the taps of a convolution are.
#include <tilecast/reductions.h>

#include <array>

#include "kernels/matrix_engine.h"
#include "layout/axes.h"
#include "layout/grouped.h"
#include "ops/eager.h"
#include "ops/matmul.h"
#include "ops/schedule.h"
#include "tensor/reading.h"

namespace tilecast {
namespace {

Tensor multiply(const Tensor& a, const Tensor& b, const Tensor& out, const Dims& wish = {}) {
  const std::array inputs{&a, &b};
  return EagerCall{"matmul", wish, inputs, &out}.run([&](Schedule& schedule,
                                                         std::span<const Operand> x) {
    const DType dtype = promote_types(a.dtype(), b.dtype());
    return schedule.call(MatMul{}, {schedule.cast(x[0], dtype), schedule.cast(x[1], dtype)}, wish);
  });
}

/// `a` is [batch..., images, rows, taps, taps, depth], and `b` [batch..., all of that depth,
/// columns]. The result is [batch..., images * rows, columns].
Tensor multiply_by_taps(const Tensor& a, const Tensor& b) {
  const std::array inputs{&a, &b};
  return EagerCall{.name = "matmul by taps", .inputs = inputs}.run([&](Schedule& schedule,
                                                                       std::span<const Operand> x) {
    const int batch = b.dim() - 2;
    const Dims own = a.shape().slice(batch, a.dim());
    const Layout image = Layout{own, a.strides().slice(batch, a.dim())}.permuted({0, 2, 1, 3, 4});
    const Dims zeros{0, 0, 0};
    const Dims ones{1, 1, 1};
    const WindowGeometry window{{1, own[3], own[4]}, ones, ones, zeros, zeros, {own[1], 1, 1}};
    const Dims shape = a.shape().slice(0, batch) + Dims{own[0] * own[1], b.shape().back()};
    const Operand c = schedule.temporary(DType::float32, Layout::dense(shape));
    Product product{.c = c.layout, .a = x[0].layout, .b = x[1].layout, .packed = false};
    product.window = WindowRows::by_line(image, window);
    launch_product(schedule, "matmul", std::move(product), no_epilogue(),
                   std::array{c, x[0], x[1]});
    return c;
  });
}

/// A batch of matrices, with the finer sizes of its three parts.
struct Factor {
  explicit Factor(const Tensor& x) : reading(x) {
    const Dims& shape = reading.fine.shape();
    const int64_t first_row = reading.axes_of(x.dim() - 2)[0];
    const int64_t first_column = reading.axes_of(x.dim() - 1)[0];
    batch = shape.slice(0, first_row);
    rows = shape.slice(first_row, first_column);
    columns = shape.slice(first_column, shape.size());
  }

  Reading reading;
  Dims batch, rows, columns;
};

Dims all_but_last(const Dims& dims) { return dims.slice(0, dims.size() - 1); }
Dims units(int count) { return Dims::filled(count, 1); }

/// For a depth that is one axis in both.
Tensor multiply_as_batch(const Factor& a, const Factor& b, const Dims& batch) {
  const int outer_rows = a.rows.size() - 1;
  const int outer_columns = b.columns.size() - 1;
  const int first = batch.size() + outer_rows;
  // The result is [batch..., outer rows..., outer columns..., rows, columns].
  Dims order = iota(first + outer_columns + 2);
  order.erase(first + outer_columns);
  order.insert(first, first + outer_columns);
  const Tensor left = a.reading.fine.view(batch + all_but_last(a.rows) + units(outer_columns) +
                                          Dims{a.rows.back()} + a.columns);
  const Tensor right = b.reading.fine.view(batch + units(outer_rows) + b.rows + b.columns);
  return multiply(left, right.permute(inverse(order)), {}, order).permute(order);
}

/// For a depth of several axes in `a`, and a plain matrix in `b`.
Tensor multiply_split_depth(const Factor& a, const Factor& b, const Dims& batch) {
  Dims outer = batch + all_but_last(a.rows);
  Tensor right = b.reading.fine.view(batch + units(a.rows.size() - 1) + b.rows + b.columns)
                     .expand(outer + b.rows + b.columns);
  // Images that meet the same matrix share one pass over it.
  int64_t images = 1;
  if (!outer.empty() && right.stride(-3) == 0) {
    images = outer.back();
    outer.pop_back();
    right = right.select(-3, 0);
  }
  const Dims own = Dims{images, a.rows.back()} + units(3 - a.columns.size()) + a.columns;
  return multiply_by_taps(a.reading.fine.view(outer + own), right);
}

/// The product of batches of matrices, on finer axes. Where it cannot read through an operand, it
/// makes that copy and gives nothing.
std::optional<Tensor> try_through(const Tensor& left, const Tensor& right) {
  const Factor a(left);
  const Factor b(right);
  const std::optional<Dims> batch = common_refinement(a.batch, b.batch);
  const bool split = a.columns.size() > 1;
  const bool by_taps =
      a.columns.size() <= 3 && left.dtype() == DType::float32 && right.dtype() == DType::float32;
  // Across its rows A would be copied in any case, and this copy is shared.
  const bool across = a.reading.fine.strides().back() != 1 && left.shape().back() > 1 &&
                      right.shape().back() > kTileColumns;
  const bool fits = batch && batch->size() + a.rows.size() + b.columns.size() + 3 <= kMaxRank;
  if (a.reading.deferral && ((split && !by_taps) || across || (!fits && !b.reading.deferral))) {
    left.storage()->realize();
  } else if (b.reading.deferral &&
             (b.rows.size() > 1 || (split && b.columns.size() > 1) || !fits)) {
    right.storage()->realize();
  } else if (!fits) {
    return multiply(left, right, {});
  } else {
    return split ? multiply_split_depth(a, b, *batch) : multiply_as_batch(a, b, *batch);
  }
  return std::nullopt;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& out) {
  const bool through = (a.is_deferred() || b.is_deferred()) && !out.defined() && a.dim() > 0 &&
                       b.dim() > 0 && a.numel() > 0 && b.numel() > 0;
  if (!through) return multiply(a, b, out);
  const Tensor left = a.dim() == 1 ? a.unsqueeze(0) : a;
  const Tensor right = b.dim() == 1 ? b.unsqueeze(1) : b;
  const auto batch_of = [](const Tensor& x) { return to_shape(x.shape().slice(0, x.dim() - 2)); };
  const std::optional<Shape> both = broadcast_shapes(batch_of(left), batch_of(right));
  if (!both || left.size(-1) != right.size(-2)) return multiply(a, b, out);

  const Dims batch = numbers_of(*both);
  Dims shape = batch;
  if (a.dim() > 1) shape.push_back(left.size(-2));
  if (b.dim() > 1) shape.push_back(right.size(-1));
  const Dims matrices = batch + Dims{-1, -1};
  std::optional<Tensor> result;
  while (!result) result = try_through(left.expand(matrices), right.expand(matrices));
  return result->reshape(shape);
}

}  // namespace tilecast

// The matrix product as an eager call, and how it reads through deferred copies.
//
// Finer batch, row and column axes all become batch axes. A depth of two or three finer axes is
// read as the taps of a convolution are.
#include <tilecast/reductions.h>

#include <array>
#include <cstdlib>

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

/// `a` is [batch..., images, rows, taps, taps, depth], and `b` [batch..., taps, taps, depth,
/// columns]. The result is [batch..., images * rows, columns].
Operand multiply_by_taps(Schedule& schedule, const Operand& a, const Operand& b) {
  const int batch = b.rank() - 4;
  const Dims own = a.shape().slice(batch, a.rank());
  const Layout image =
      Layout{own, a.layout.strides.slice(batch, a.rank())}.permuted({0, 2, 1, 3, 4});
  const Dims zeros{0, 0, 0};
  const Dims ones{1, 1, 1};
  const WindowGeometry window{{1, own[3], own[4]}, ones, ones, zeros, zeros, {own[1], 1, 1}};
  const Dims shape = a.shape().slice(0, batch) + Dims{own[0] * own[1], b.shape().back()};
  const Operand c = schedule.temporary(DType::float32, Layout::dense(shape));
  Product product{.c = c.layout, .a = a.layout, .b = b.layout, .packed = false};
  product.window = WindowRows::by_line(image, window);
  for (int64_t tap = 0; tap < own[2] * own[3]; ++tap) {
    product.b_taps.push_back(tap / own[3] * b.layout.strides[batch] +
                             tap % own[3] * b.layout.strides[batch + 1]);
  }
  launch_product(schedule, "matmul", std::move(product), no_epilogue(), std::array{c, a, b});
  return c;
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

/// For a `depth` of two or three axes, and columns that are one.
Tensor multiply_split_depth(const Factor& a, const Factor& b, const Dims& batch,
                            const Dims& depth) {
  const Dims taps = units(3 - depth.size()) + depth;
  Dims outer = batch + all_but_last(a.rows);
  Tensor right = b.reading.fine.view(batch + units(a.rows.size() - 1) + taps + b.columns)
                     .expand(outer + taps + b.columns);
  // Images that meet the same matrix share one pass over it.
  int64_t images = 1;
  if (!outer.empty() && right.stride(outer.size() - 1) == 0) {
    images = outer.back();
    outer.pop_back();
    right = right.select(outer.size(), 0);
  }
  const Tensor left = a.reading.fine.view(outer + Dims{images, a.rows.back()} + taps);
  const std::array<const Tensor*, 2> inputs{&left, &right};
  return EagerCall{.name = "matmul by taps", .inputs = inputs}.run(
      [](Schedule& schedule, std::span<const Operand> x) {
        return multiply_by_taps(schedule, x[0], x[1]);
      });
}

/// The product of batches of matrices, on finer axes. Where it cannot read through both operands,
/// it makes one's copy and gives nothing.
std::optional<Tensor> try_through(const Tensor& left, const Tensor& right) {
  const Factor a(left);
  const Factor b(right);
  if (!a.reading.deferral && !b.reading.deferral) return multiply(left, right, {});
  const std::optional<Dims> batch = common_refinement(a.batch, b.batch);
  const std::optional<Dims> depth = common_refinement(a.columns, b.rows);
  const bool floats = left.dtype() == DType::float32 && right.dtype() == DType::float32;
  const bool fits = batch && depth &&
                    batch->size() + a.rows.size() + b.columns.size() + 3 <= kMaxRank &&
                    (depth->size() <= 1 || (floats && depth->size() <= 3 && b.columns.size() == 1));
  // Across its rows A would be copied in any case, and this copy is shared.
  const bool across = a.reading.deferral && std::abs(a.reading.fine.strides().back()) > 1 &&
                      right.shape().back() > kTileColumns;
  if (fits && !across) {
    return depth->size() > 1 ? multiply_split_depth(a, b, *batch, *depth)
                             : multiply_as_batch(a, b, *batch);
  }
  (b.reading.deferral && !across ? right : left).storage()->realize();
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

// To and from a bundle: tensors whose elements lie one after another in a flat one.
#include "ops/bundles.h"

#include <algorithm>
#include <numeric>

#include "layout/axes.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Calls `visit(in whole, in bundle)` with the layouts of each piece along `axis`.
void for_each_piece(const Layout& whole, int axis, std::span<const int64_t> sizes, int64_t offset,
                    const auto& visit) {
  int64_t start = 0;
  for (const int64_t size : sizes) {
    const Layout piece = whole.sliced(axis, start, size);
    Layout flat = Layout::dense(piece.shape);
    flat.offset = offset;
    visit(piece, flat);
    start += size;
    offset += piece.numel();
  }
}

struct Joining {
  Dims shape;
  int axis;
  std::vector<int64_t> sizes;
};

Joining read_joining(const JoinBundle& op, const Inference& in) {
  const std::vector<int64_t> rows = to_integers(in.fact(1).constant);
  check(!rows.empty() && rows.size() % kShapeRow == 0, "the sequence is empty");
  Joining joining;
  for (auto row = rows.begin(); row != rows.end(); row += kShapeRow) {
    Dims shape(row + 1, row + 1 + std::clamp<int64_t>(*row, 0, kMaxRank));
    joining.axis = normalize_axis(op.axis, shape.size() + (op.new_axis ? 1 : 0));
    if (op.new_axis) shape.insert(joining.axis, 1);
    Layout::dense(shape);
    joining.sizes.push_back(std::exchange(shape[joining.axis], 0));
    if (row == rows.begin()) joining.shape = shape;
    check(shape == joining.shape,
          "tensor {} of the sequence must agree with the first on every axis but {}",
          joining.sizes.size(), joining.axis);
  }
  joining.shape[joining.axis] = std::reduce(joining.sizes.begin(), joining.sizes.end());
  return joining;
}

}  // namespace

void SplitFlat::infer(Inference& in) {
  in.expect_integers(1);
  in.set_shape({product(in.shape(0))});
}

Operand SplitFlat::prepare(Call& call) const {
  const Operand& x = call[0];
  const int along = normalize_axis(axis, x.rank());
  const std::vector<int64_t> sizes = call.integers(1);
  Dim total = 0;
  for (const int64_t size : sizes) {
    check(size >= 0, "size {} is negative", size);
    total = total + size;
  }
  check(total == x.shape()[along], "the sizes add up to {}, but {} has {} on axis {}", total,
        call.describe(0), x.shape()[along], along);
  if (product(x.shape().slice(0, along)) == 1) return call.schedule.reshape(x, call.result_shape());
  const Operand out = call.allocate({0});
  for_each_piece(x.layout, along, sizes, 0, [&](const Layout& piece, const Layout& flat) {
    call.schedule.copy(out.with(flat), x.with(piece));
  });
  return out;
}

void JoinBundle::infer(Inference& in) const {
  if (in.fact(1).constant.defined()) {
    in.set_shape(to_shape(read_joining(*this, in).shape));
    return;
  }
  if (rank < 0) throw Undecided();
  Shape shape;
  while (shape.size() < rank + (new_axis ? 1 : 0)) shape.push_back(in.unknown());
  in.set_shape(shape);
}

Operand JoinBundle::prepare(Call& call) const {
  const Joining joining = read_joining(*this, call);
  const Operand data = call.schedule.contiguous(call[0]);
  check(data.layout.numel() == product(joining.shape), "the shapes do not fit the data");
  if (product(joining.shape.slice(0, joining.axis)) == 1) {
    return call.schedule.reshape(data, joining.shape);
  }
  const Operand out = call.allocate(iota(joining.shape.size()));
  for_each_piece(out.layout, joining.axis, joining.sizes, data.layout.offset,
                 [&](const Layout& piece, const Layout& flat) {
                   call.schedule.copy(out.with(piece), data.with(flat));
                 });
  return out;
}

}  // namespace tilecast

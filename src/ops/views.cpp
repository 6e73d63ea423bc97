// Operators that only change a layout, and those that read one.
#include "ops/views.h"

#include <algorithm>

#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// The size that -1 at `free` stands for. Axes that stay as they are cancel first, so that it is
/// a number more often, and so that an empty batch can be reshaped.
std::optional<Dim> remaining_size(Shape from, Shape to, int free) {
  to.erase(free);
  for (int i = to.size() - 1; i >= 0; --i) {
    const Dim* same = std::ranges::find(from, to[i]);
    if (same == from.end()) continue;
    from.erase(same - from.begin());
    to.erase(i);
  }
  const Dim total = product(from);
  const Dim part = product(to);
  if (part == 0 || differ(total / part * part, total)) return std::nullopt;
  return total / part;
}

struct AxisSlice {
  int64_t axis;
  Dim start;
  Dim count;
  int64_t step;
};

AxisSlice slice_axis(int64_t axis, Dim size, Dim start, Dim end, int64_t step) {
  check(step != 0, "a step may not be 0");
  const Dim highest = step > 0 ? size : size - 1;
  const auto place = [&](Dim bound, Dim lowest) {
    return min(max(bound + select(less(bound, 0), size, 0), lowest), highest);
  };
  start = place(start, 0);
  end = place(end, step > 0 ? 0 : -1);
  const Dim span = max(step > 0 ? end - start : start - end, 0);
  if (step == 1 || step == -1) return {axis, start, span, step};
  const Dim strides = (span - 1) / step;
  return {axis, start, select(equal(span, 0), 0, step > 0 ? 1 + strides : 1 - strides), step};
}

std::vector<AxisSlice> read_slices(const Inference& in) {
  const std::vector<Dim> starts = in.elements(1);
  const std::vector<Dim> ends = in.elements(2);
  const Dims axes = in.inputs() > 3 ? normalize_axes(in.integers(3), in.rank(0))
                                    : normalize_axes(iota(count(starts)), in.rank(0));
  const std::vector<int64_t> steps =
      in.inputs() > 4 ? in.integers(4) : std::vector<int64_t>(starts.size(), 1);
  check(
      ends.size() == starts.size() && axes.size() == count(starts) && steps.size() == starts.size(),
      "there are {} starts, but {} ends, {} axes and {} steps", starts.size(), ends.size(),
      axes.size(), steps.size());
  std::vector<AxisSlice> slices;
  slices.reserve(axes.size());
  for (int i = 0; i < axes.size(); ++i) {
    slices.push_back(slice_axis(axes[i], in.shape(0)[axes[i]], starts[i], ends[i], steps[i]));
  }
  return slices;
}

AxisSlice read_piece(const Split& split, const Inference& in) {
  const int axis = normalize_axis(split.axis, in.rank(0));
  const Dim size = in.shape(0)[axis];
  check(0 <= split.index && split.index < split.pieces, "there is no piece {} of {}", split.index,
        split.pieces);
  if (in.inputs() == 1) {
    const Dim piece = (size + (split.pieces - 1)) / split.pieces;
    const Dim start = min(piece * split.index, size);
    return {axis, start, min(piece, size - start), 1};
  }
  const std::vector<Dim> sizes = in.elements(1);
  check(count(sizes) == split.pieces, "there are {} sizes for {} outputs", sizes.size(),
        split.pieces);
  Dim start = 0;
  Dim total = 0;
  for (int i = 0; i < count(sizes); ++i) {
    check(!below(sizes[i], 0), "size {} is negative", sizes[i]);
    if (i == split.index) start = total;
    total = total + sizes[i];
  }
  if (differ(total, size)) {
    fail(ErrorKind::value, "the sizes add up to {}, but {} has {} on axis {}", total,
         in.describe(0), size, axis);
  }
  return {axis, start, sizes[split.index], 1};
}

Layout sliced(const Layout& layout, const AxisSlice& slice) {
  return layout.sliced(slice.axis, slice.start.value(), slice.count.value(), slice.step);
}

}  // namespace

Shape shape_from(const Inference& in, int input) {
  const std::vector<Dim> sizes = in.elements(input);
  return {sizes.begin(), sizes.end()};
}

Operand Reshaping::prepare(Call& call) {
  return call.schedule.reshape(call[0], call.result_shape());
}

void Reshape::infer(Inference& in) const {
  const Shape wanted = shape_from(in, 1);
  const Shape& from = in.shape(0);
  const auto refuse = [&] {
    fail(ErrorKind::value, "{} cannot be reshaped to {}", in.describe(0), wanted);
  };
  Shape to = wanted;
  for (int axis = 0; axis < to.size(); ++axis) {
    if (below(to[axis], -1) || (zero_copies && to[axis] == 0 && axis >= from.size())) refuse();
    if (zero_copies && axis < from.size()) {
      to[axis] = select(equal(to[axis], 0), from[axis], to[axis]);
    }
  }
  if (std::ranges::count(to, Dim(-1)) > 1) refuse();
  if (const Dim* free = std::ranges::find(to, Dim(-1)); free != to.end()) {
    const int axis = static_cast<int>(free - to.begin());
    const std::optional<Dim> size = remaining_size(from, to, axis);
    if (!size) refuse();
    to[axis] = size.value_or(0);
  } else if (differ(product(from), product(to))) {
    refuse();
  } else {
    // A computed size may yet turn out to be -1.
    for (Dim& size : to) size = is_size(size) ? size : in.unknown();
  }
  in.set_shape(to);
}

void Flatten::infer(Inference& in) const {
  const Shape& shape = in.shape(0);
  const int at = axis == shape.size() ? shape.size() : normalize_axis(axis, shape.size());
  in.set_shape({product(shape.slice(0, at)), product(shape.slice(at, shape.size()))});
}

void Squeeze::infer(Inference& in) {
  const Shape& shape = in.shape(0);
  const bool all = in.inputs() == 1;
  const Dims axes = all ? Dims{} : normalize_axes(in.integers(1), shape.size());
  Shape kept;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (all && !shape[axis].known()) throw Undecided();
    if (axes.contains(axis) && differ(shape[axis], 1)) {
      fail(ErrorKind::value, "axis {} of {} must have size 1", axis, in.describe(0));
    }
    if (all ? shape[axis] != 1 : !axes.contains(axis)) kept.push_back(shape[axis]);
  }
  in.set_shape(kept);
}

void Unsqueeze::infer(Inference& in) {
  const std::vector<int64_t> given = in.integers(1);
  Shape shape = in.shape(0);
  const int rank = shape.size() + count(given);
  const Dims axes = normalize_axes(given, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (axes.contains(axis)) shape.insert(axis, 1);
  }
  in.set_shape(shape);
}

Dims Transpose::permutation(int rank) const {
  Dims result = axes.empty() ? iota(rank) : normalize_axes(axes, rank);
  if (axes.empty()) std::ranges::reverse(result);
  check(result.size() == rank, "the permutation {} does not fit {} axes", axes, rank);
  return result;
}

Operand Transpose::prepare(Call& call) const {
  return call[0].with(call[0].layout.permuted(permutation(call.rank(0))));
}

void Slice::infer(Inference& in) {
  Shape shape = in.shape(0);
  for (const AxisSlice& slice : read_slices(in)) shape[slice.axis] = slice.count;
  in.set_shape(shape);
}

Operand Slice::prepare(Call& call) {
  Layout layout = call[0].layout;
  for (const AxisSlice& slice : read_slices(call)) layout = sliced(layout, slice);
  return call[0].with(layout);
}

void Split::infer(Inference& in) const {
  const AxisSlice piece = read_piece(*this, in);
  Shape shape = in.shape(0);
  shape[piece.axis] = piece.count;
  in.set_shape(shape);
}

Operand Split::prepare(Call& call) const {
  return call[0].with(sliced(call[0].layout, read_piece(*this, call)));
}

void Expand::infer(Inference& in) {
  const Shape wanted = shape_from(in, 1);
  const std::optional<Shape> shape = broadcast_shapes(in.shape(0), wanted);
  if (!shape || std::ranges::any_of(wanted, [](Dim size) { return below(size, 0); })) {
    fail(ErrorKind::value, "{} does not broadcast to {}", in.describe(0), wanted);
  }
  in.set_shape(*shape);
}

Operand Expand::prepare(Call& call) {
  return call[0].with(call[0].layout.broadcast_to(call.result_shape()));
}

void ShapeOf::infer(Inference& in) const {
  in.set_dtype(DType::int64);
  if (!in.fact(0).shape) {
    in.set_shape(multiplies ? Shape{} : Shape{in.unknown()});
    return;
  }
  const AxisSlice part = slice_axis(0, in.rank(0), start, end, 1);
  const Shape sizes = in.shape(0).slice(part.start.value(), (part.start + part.count).value());
  in.set_shape(multiplies ? Shape{} : Shape{part.count});
  in.set_elements(multiplies ? std::vector{product(sizes)}
                             : std::vector(sizes.begin(), sizes.end()));
}

Operand ShapeOf::prepare(Call& call) {
  std::vector<int64_t> sizes;
  for (const Dim size : *call.result().elements) sizes.push_back(size.value());
  return call.schedule.constant(from_integers(sizes, call.result_shape()));
}

}  // namespace tilecast

// Matrix products.
#include "ops/matmul.h"

#include "kernels/matrix_engine.h"
#include "ops/elementwise.h"
#include "ops/pairs.h"
#include "ops/quantize.h"
#include "ops/schedule.h"
#include "ops/wide_matmul.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

Shape shape_of_b(const MatMul& op, const Inference& in) {
  if (op.packed_columns == 0) return in.shape(1);
  const Shape matrix{in.rank(1) == 3 ? in.shape(1)[1] : 0, op.packed_columns};
  check_panels(in, 1, matrix);
  return matrix;
}

/// Makes rows of the longest run of outer axes along which B stays the same, so that one pass
/// over B serves them all. `lines` are C, A, B and the extras without their last axes; they come
/// back as [batch..., rows].
void choose_rows(std::vector<Layout>& lines) {
  constexpr int kB = 2;
  MergedAxes merged(lines, iota(lines[0].rank()));
  int best = -1;
  for (int axis = 0; axis < merged.shape.size(); ++axis) {
    if (merged.strides[kB][axis] == 0 && (best < 0 || merged.shape[axis] >= merged.shape[best])) {
      best = axis;
    }
  }
  std::vector<int64_t> row_strides;
  const int64_t rows = merged.take(best, row_strides);
  for (int i = 0; i < count(lines); ++i) {
    lines[i] = {merged.shape + Dims{rows}, merged.strides[i] + Dims{row_strides[i]}};
  }
}

/// `layouts` are those of C, A, B and the extras. C and the extras are [batch..., rows, columns],
/// and the last `b_axes` axes of B hold one matrix.
void arrange(const std::vector<Layout>& layouts, int b_axes, Product& product) {
  const Dims outer = layouts[0].shape.slice(0, layouts[0].rank() - 1);
  const auto own_axes = [&](int i) { return i == 2 ? b_axes : 1; };
  std::vector<Layout> lines;
  lines.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    const int rank = layout.rank() - own_axes(count(lines));
    Layout line{layout.shape.slice(0, rank), layout.strides.slice(0, rank)};
    lines.push_back((count(lines) == 2 ? line.with_axis(rank) : line).broadcast_to(outer));
  }
  choose_rows(lines);
  lines[2] = lines[2].selected(lines[2].rank() - 1, 0);
  for (int i = 0; i < count(lines); ++i) {
    for (int axis = layouts[i].rank() - own_axes(i); axis < layouts[i].rank(); ++axis) {
      lines[i].shape.push_back(layouts[i].shape[axis]);
      lines[i].strides.push_back(layouts[i].strides[axis]);
    }
  }
  product.c = lines[0];
  product.a = lines[1];
  product.b = lines[2];
  product.extras.assign(lines.begin() + 3, lines.end());
}

}  // namespace

Shape matmul_shape(const Inference& in, const Shape& b) {
  const Shape& a = in.shape(0);
  check(!a.empty() && !b.empty(), "a scalar is no matrix: the shapes are {} and {}", a, b);
  const Dim rows_of_b = b[std::max(b.size() - 2, 0)];
  if (differ(a.back(), rows_of_b)) {
    fail(ErrorKind::value, "{} has {} columns, but the right operand has {} rows (shape {})",
         in.describe(0), a.back(), rows_of_b, b);
  }
  std::optional<Shape> shape = broadcast_shapes(a.slice(0, std::max(a.size() - 2, 0)),
                                                b.slice(0, std::max(b.size() - 2, 0)));
  if (!shape) {
    fail(ErrorKind::value, "the batch axes of {} do not broadcast against those of shape {}",
         in.describe(0), b);
  }
  if (a.size() > 1) shape->push_back(a[a.size() - 2]);
  if (b.size() > 1) shape->push_back(b.back());
  return *shape;
}

void check_weight_dtype(const Inference& in, bool packed) {
  const Tensor& weights = in.fact(1).constant;
  const bool half = in.dtype(0) == DType::float32 && WeightFormat::of(in.dtype(1)).bits() == 16;
  const bool packable = packed || (weights.defined() && weights.numel() > 0);
  if (!half || !packable) in.expect_same_dtype(1, 2);
}

Shape panel_shape(const Shape& matrices) {
  const int rank = matrices.size();
  return matrices.slice(0, rank - 2) +
         Shape{(matrices.back() + (kPanel - 1)) / kPanel, matrices[rank - 2], kPanel};
}

bool is_packed(const Inference& in, int input, const Shape& shape) {
  if (!may_be_equal(in.shape(input), shape)) return false;
  // A plan does not show constants, but its graph has been checked.
  const Tensor& panels = in.fact(input).constant;
  if (!panels.defined()) return in.is_concrete();
  return panels.is_contiguous() &&
         panels.layout().offset * size_of(panels.dtype()) % kCacheLine == 0;
}

void check_panels(const Inference& in, int input, const Shape& matrices) {
  if (is_packed(in, input, panel_shape(matrices))) return;
  fail(ErrorKind::value, "{} is not the packed form of shape {}", in.describe(input), matrices);
}

void PackPanels::infer(Inference& in) {
  check(in.rank(0) >= 2, "only matrices can be packed");
  in.set_shape(panel_shape(in.shape(0)));
}

Operand PackPanels::prepare(Call& call) {
  return copy_into_panels(call.schedule, call[0], call.rank(0) - 2);
}

Operand copy_into_panels(Schedule& schedule, const Operand& matrices, int batch_axes) {
  const int last = matrices.rank() - 1;
  const int64_t columns = matrices.shape()[last];
  const int64_t whole = columns / kPanel;
  const int64_t rest = columns % kPanel;
  Dims shape = matrices.shape();
  shape[last] = kPanel;
  shape.insert(batch_axes, ceil_div(columns, kPanel));
  const Operand out = schedule.temporary(matrices.dtype, Layout::dense(shape));
  constexpr std::string_view kCause = "weights were packed into panels";
  schedule.copy(
      out.with(out.layout.sliced(batch_axes, 0, whole)),
      matrices.with(matrices.layout.sliced(last, 0, kPanel)
                        .with_axis(batch_axes, whole, kPanel * matrices.layout.strides[last])),
      kCause);
  if (rest > 0) {
    const Layout panel = out.layout.selected(batch_axes, whole);
    schedule.copy(out.with(panel.sliced(last, 0, rest)),
                  matrices.with(matrices.layout.sliced(last, columns - rest, rest)), kCause);
    schedule.copy(out.with(panel.sliced(last, rest, kPanel - rest)),
                  schedule.constant(scalar_tensor(0, matrices.dtype)));
  }
  return out;
}

void MatMul::infer(Inference& in) const {
  if (epilogue != no_epilogue() || packed_columns != 0) in.expect_float32();
  if (packed_columns == 0 && in.rank(1) != 2) in.expect_same_dtype(1, 2);
  check_weight_dtype(in, packed_columns != 0);
  tiling.check_valid();
  if (int16_depth != 0) {
    const Shape b = shape_of_b(*this, in);
    check_int16_depth(int16_depth, b.size() == 2 ? b[0] : 0);
  }
  check_product_expr(epilogue, in, Op::kInputsBeforeEpilogue);
  in.set_broadcast_shape(matmul_shape(in, shape_of_b(*this, in)), Op::kInputsBeforeEpilogue);
}

Operand MatMul::prepare(Call& call) const {
  if (call.dtype(0) != DType::float32) return prepare_wide_matmul(call);
  if (call.result().shape != matmul_shape(call, shape_of_b(*this, call)))
    return prepare_unfused(*this, call);
  // A is read once for each block of columns, which across its rows is dearer than one copy.
  const bool copies =
      int16_depth > 0 || (call.rank(1) > 1 && call.result().shape->back().value() > kTileColumns);
  const Operand a = copies ? call.schedule.contiguous_along(call[0], call.rank(0) - 1) : call[0];
  return launch_matmul(
      call, a, call[1],
      {.packed = packed_columns != 0, .int16_depth = int16_depth, .tiling = tiling}, epilogue);
}

Operand launch_matmul(Call& call, const Operand& a, const Operand& b, Product product,
                      const Expr& epilogue) {
  const Dims shape = call.result_shape();
  const bool row_vector = call.rank(0) == 1;
  const bool column_vector = call.rank(1) == 1;

  const Dims usual = iota(shape.size());
  const Dims wanted = call.wish_or(usual);
  std::vector<Operand> operands{
      call.allocate_strided(!shape.empty() && wanted.back() == usual.back() ? wanted : usual), a,
      b};
  operands.insert(operands.end(), call.operands.begin() + Op::kInputsBeforeEpilogue,
                  call.operands.end());

  std::vector<Layout> layouts;
  for (const Operand& operand : operands) {
    const bool is_a = count(layouts) == 1;
    const bool is_b = count(layouts) == 2;
    Layout layout = is_a || is_b ? operand.layout : operand.layout.broadcast_to(shape);
    if (column_vector && !is_a) layout = layout.with_axis(layout.rank(), 1, 1);
    if (row_vector && !is_b) layout = layout.with_axis(layout.rank() - 1);
    layouts.push_back(layout);
  }
  arrange(layouts, product.packed ? 3 : 2, product);
  launch_product(call.schedule, "matmul", std::move(product), epilogue, operands);
  return operands[0];
}

std::optional<Packing> MatMul::pack(const Inference& in) const {
  const Tensor& b = in.fact(1).constant;
  if (packed_columns != 0 || b.dim() != 2 || b.numel() == 0 || in.dtype(0) != DType::float32) {
    return {};
  }
  MatMul consumer = *this;
  consumer.packed_columns = b.shape()[1];
  return Packing{PackPanels{}, consumer};
}

InPlace in_place_of(const Epilogue& epilogue) {
  // The registers take in their addends before C is first written. The interpreter comes after.
  return epilogue.reads_extras_late() ? InPlace{} : InPlace{Op::kInputsBeforeEpilogue};
}

void launch_product(Schedule& schedule, std::string_view name, Product product,
                    const Expr& epilogue, std::span<const Operand> operands) {
  if (!product.weights.is_coded()) product.weights = WeightFormat::of(operands[2].dtype);
  product.prefetches = schedule.algorithms().prefetch && product.tiling.prefetch != 0;
  Epilogue split(epilogue, product.extras);
  const InPlace in_place = in_place_of(split);
  std::vector<Operand> all(operands.begin(), operands.end());
  absorb_quantizing(schedule, product, all);
  product.paired = add_survey_for_pairs(schedule, product, all);
  schedule.launch(product_kernel(name, std::move(product), std::move(split), schedule.threads()),
                  all, in_place);
}

}  // namespace tilecast

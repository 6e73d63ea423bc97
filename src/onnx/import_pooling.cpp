// Importers of pooling, by windows and by regions, and of the suppression of overlapping boxes.
#include <cmath>
#include <limits>

#include "onnx/windows.h"
#include "ops/indexing.h"
#include "ops/pool_indices.h"
#include "ops/regions.h"

namespace tilecast::onnx {
namespace {

Pool read_pool(NodeImporter& n, Pool::Kind kind) {
  check(n.has("kernel_shape"), "attribute \"kernel_shape\" is required");
  Window window = read_window(n);
  // With automatic padding the specification gives the same sizes in either mode.
  window.rounds_up = n.flag("ceil_mode") && read_auto_pad(n) == 0;
  return {kind, n.dims("kernel_shape"), window};
}

Node* max_pool(NodeImporter& n) {
  const PoolIndices indices{read_pool(n, Pool::Kind::max), n.flag("storage_order")};
  if (n.wants_output(1)) n.set_output(1, n.term(0).with(indices));
  return n.term(0).with(indices.pool);
}

Node* average_pool(NodeImporter& n) {
  using enum Pool::Kind;
  return n.term(0).with(read_pool(n, n.flag("count_include_pad") ? average_with_padding : average));
}

/// The p-norm of what `sum` adds up.
Node* norm_by(NodeImporter& n, const auto& sum) {
  const auto p = static_cast<double>(n.integer("p", 2));
  check(p > 0, "p is {}, but must be positive", p);
  const Term x = n.term(0).widened();
  const Term size = x.apply(Fn::abs);
  const Term y = p == 1   ? sum(size)
                 : p == 2 ? sum(x * x).apply(Fn::sqrt)
                          : power(sum(power(size, p)), 1 / p);
  return y.cast(n.input(0)->dtype());
}

Node* lp_pool(NodeImporter& n) {
  return norm_by(n, [&](const Term& x) { return x.with(read_pool(n, Pool::Kind::sum)); });
}

Node* global_lp_pool(NodeImporter& n) {
  return norm_by(n, [](const Term& x) { return x.sum(axes_from(2, x.rank())); });
}

Node* max_unpool(NodeImporter& n) {
  const Term x = n.term(0);
  const Dims kernel = n.dims("kernel_shape");
  const int rank = kernel.size();
  check(x.rank() == rank + 2, "kernel_shape {} does not fit shape {}", kernel, x->shape());
  const Dims strides = or_filled(n.dims("strides"), rank, 1, "strides");
  const Dims pads = or_filled(n.dims("pads"), 2 * rank, 0, "pads");
  Sizes sizes{x.shape(0, 2)};
  for (int axis = 0; axis < rank; ++axis) {
    sizes.emplace_back((x.size(2 + axis) - 1) * strides[axis] + kernel[axis] - pads[axis] -
                       pads[rank + axis]);
  }
  const Term zeros = x.like(0).expand(n.optional_input(2) != nullptr ? Sizes{n.term(2)} : sizes);
  return zeros.flat()
      .with(ScatterElements{.wraps = false}, {n.term(1).flat(), x.flat()})
      .reshape({zeros.shape()});
}

Node* roi_align(NodeImporter& n) {
  const bool shifted =
      n.has("coordinate_transformation_mode")
          ? n.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0
          : n.opset() >= 16;
  const RegionPool op{{n.integer("output_height", 1), n.integer("output_width", 1)},
                      {static_cast<RegionBlend>(n.choice("mode", {"avg", "max"})),
                       n.integer("sampling_ratio", 0), shifted ? 0.0 : 1.0}};
  const Term corners = n.term(1).widened() * n.real("spatial_scale", 1) - (shifted ? 0.5 : 0);
  return n.term(0)
      .widened()
      .with(op, {corners, n.term(2).cast(DType::int64)})
      .cast(n.input(0)->dtype());
}

Node* max_roi_pool(NodeImporter& n) {
  const Term regions = n.term(1).widened();
  const Term corners = regions.slice(1, 1, regions.size(1)) * n.real("spatial_scale", 1);
  // Halves go away from zero.
  const Term size = (corners.apply(Fn::abs) + 0.5).apply(Fn::floor);
  const RegionPool op{n.dims("pooled_shape"), {RegionBlend::largest_pixel, 1, 1}};
  return n.term(0)
      .widened()
      .with(op, {select(corners < 0, 0 - size, size), regions.at(1, 0).cast(DType::int64)})
      .cast(n.input(0)->dtype());
}

Node* non_max_suppression(NodeImporter& n) {
  const Term boxes = n.term(0).widened();
  const Term a = boxes.slice(-1, 0, 2);
  const Term b = boxes.slice(-1, 2, boxes.size(-1));
  const Term corners = n.flag("center_point_box") ? concat({a - b / 2, a + b / 2}, -1)
                                                  : concat({min(a, b), max(a, b)}, -1);
  // Exporters write an empty tensor for a limit that is left out.
  const auto limit = [&](int index, DType dtype, double usual) {
    const Node* given = n.optional_input(index);
    const bool is_empty = given != nullptr && given->rank() == 1 && given->shape()[0] == 0;
    return is_empty ? n.term(n.scalar(usual, dtype)) : n.number(index, dtype, usual);
  };
  const Term kept =
      corners.with(Suppress{}, {n.term(1).widened(), limit(3, DType::float32, 0),
                                limit(4, DType::float32, std::numeric_limits<double>::quiet_NaN()),
                                limit(2, DType::int64, 0)});
  const Term places = (0 <= kept).nonzero().transpose({1, 0});
  return concat({places.slice(1, 0, 2), kept.with(GatherND{}, {places}).unsqueeze({1})}, 1);
}

}  // namespace

void add_pooling_importers(ImporterTable& table) {
  constexpr std::string_view kAxes = "1 to 3 spatial axes";
  table.insert({
      {"AveragePool", {average_pool, 1, kAxes}},
      {"GlobalLpPool", {global_lp_pool, 2}},
      {"LpPool", {lp_pool, 2, kAxes}},
      {"MaxPool", {max_pool, 1, kAxes}},
      {"MaxRoiPool", {max_roi_pool}},
      {"MaxUnpool", {max_unpool}},
      {"NonMaxSuppression", {non_max_suppression, 1, "a box whose score is NaN is never kept"}},
      {"RoiAlign", {roi_align, 1, "at most 65,536 samples along each axis of a bin"}},
  });
}

}  // namespace tilecast::onnx

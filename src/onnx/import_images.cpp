// Importers of the operators that resize an image or rearrange its pixels.
#include <algorithm>

#include "onnx/windows.h"
#include "ops/indexing.h"
#include "ops/resize.h"

namespace tilecast::onnx {
namespace {

/// Upsample, and Resize before opset 11.
Node* upsample(NodeImporter& n) {
  const Resize op{.filter = static_cast<Resize::Filter>(
                      std::min(n.choice("mode", {"nearest", "linear", "bilinear"}), 1)),
                  .grid = Resize::Grid::asymmetric,
                  .rounding = Resize::Rounding::down_if_growing};
  if (!n.has("scales")) return n.add(op, {n.input(0), n.input(1)});
  return n.add(op, {n.input(0), n.term(0).reals(n.reals("scales"), DType::float32)});
}

Node* resize(NodeImporter& n) {
  if (n.opset() < 11) return upsample(n);
  const Resize op{
      n.dims("axes"),
      static_cast<Resize::Filter>(n.choice("mode", {"nearest", "linear", "cubic"})),
      static_cast<Resize::Grid>(
          n.choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
      static_cast<Resize::Rounding>(
          n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      static_cast<Resize::Aspect>(
          n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
      n.real("cubic_coeff_a", -0.75),
      n.flag("antialias"),
      n.flag("exclude_outside"),
      n.real("extrapolation_value", 0)};
  // Before opset 13 the region and the scales are there, but empty, when they are not used.
  n.optional_input(1);
  Node* scales = n.optional_input(2);
  Node* sizes = n.optional_input(3);
  if (sizes != nullptr && scales != nullptr && sizes->fact.shape == Shape{0}) sizes = nullptr;
  check(scales != nullptr || sizes != nullptr, "either scales or sizes must be given");
  std::vector<Node*> inputs{n.input(0), sizes != nullptr ? sizes : scales};
  if (op.grid == Resize::Grid::tf_crop_and_resize) inputs.push_back(n.input(1));
  return n.add(op, inputs);
}

struct Blocks {
  Term x;
  int64_t size;
  bool channels_first;  ///< Whether a channel's block lies together along the depth.

  explicit Blocks(NodeImporter& n)
      : x(n.term(0)),
        size(n.integer("blocksize")),
        channels_first(n.choice("mode", {"DCR", "CRD"}) == 1) {
    check(0 < size && size < 1 << 30, "blocksize cannot be {}", size);
    check(x.rank() == 4, "the input must have 4 axes, but has {}", x.rank());
  }

  /// From [batch, channel, row, block row, column, block column] to the axes in the depth's order.
  Dims order() const { return channels_first ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4}; }
};

Node* depth_to_space(NodeImporter& n) {
  const Blocks blocks(n);
  const auto& [x, size, channels_first] = blocks;
  const Term channels = x.size(1) / (size * size);
  const Term deep = channels_first ? x.reshape({x.size(0), channels, size, size, x.shape(2)})
                                   : x.reshape({x.size(0), size, size, channels, x.shape(2)});
  return deep.transpose(inverse(blocks.order()))
      .reshape({x.size(0), channels, x.size(2) * size, x.size(3) * size});
}

Node* space_to_depth(NodeImporter& n) {
  const Blocks blocks(n);
  const auto& [x, size, channels_first] = blocks;
  const Term rows = x.size(2) / size;
  const Term columns = x.size(3) / size;
  return x.reshape({x.shape(0, 2), rows, size, columns, size})
      .transpose(blocks.order())
      .reshape({x.size(0), x.size(1) * (size * size), rows, columns});
}

Node* center_crop_pad(NodeImporter& n) {
  Term x = n.term(0);
  const Dims axes = n.has("axes") ? normalize_axes(n.dims("axes"), x.rank()) : iota(x.rank());
  const Term sizes = n.term(1).cast(DType::int64).reshape({axes.size()});
  for (int i = 0; i < axes.size(); ++i) {
    const Term more = sizes.at(0, i) - x.size(axes[i]);
    x = x.pad(axes[i], more / 2, more - more / 2);
  }
  return x;
}

/// Adds each column's elements to their places in the padded image.
Node* col2im(NodeImporter& n) {
  const Term x = n.term(0).widened();
  const int rank = n.term(1).length();
  const Dims dilations = or_filled(n.dims("dilations"), rank, 1, "dilations");
  const Dims strides = or_filled(n.dims("strides"), rank, 1, "strides");
  const Dims pads = or_filled(n.dims("pads"), 2 * rank, 0, "pads");
  const Term block = n.term(2).reshape({rank});
  Term places = block.like(0).reshape({1, 1});  // [taps, windows]
  Sizes padded;
  Term pixels = block.like(1);
  for (int axis = 0; axis < rank; ++axis) {
    const Term size = n.term(1).at(0, axis) + pads[axis] + pads[rank + axis];
    const Term taps = block.at(0, axis);
    const Term windows = (size - (taps - 1) * dilations[axis] - 1 + strides[axis]) / strides[axis];
    const Term own = tap_positions(taps, windows, dilations[axis], strides[axis]);
    places = ((places * size).unsqueeze({1, 3}) + own.unsqueeze({1}))
                 .reshape({places.size(0) * taps, places.size(1) * windows});
    padded.emplace_back(size);
    pixels = pixels * size;
  }
  const Term planes = x.list({x.size(0), x.size(1) / places.size(0)});
  const Term columns =
      x.reshape({x.size(0), x.size(1), places.size(1)}).reshape({planes, places.numel()});
  Term y =
      x.like(0)
          .expand({planes, pixels})
          .with(ScatterElements{2, Update::add}, {places.flat().expand({columns.shape()}), columns})
          .reshape({planes, x.list(padded)});
  for (int axis = 0; axis < rank; ++axis) y = y.pad(2 + axis, -pads[axis], -pads[rank + axis]);
  return y.cast(n.input(0)->dtype());
}

}  // namespace

void add_image_importers(ImporterTable& table) {
  table.insert({
      {"CenterCropPad", {center_crop_pad}},
      {"Col2Im", {col2im}},
      {"DepthToSpace", {depth_to_space}},
      {"Resize",
       {resize, 10,
        "tf_crop_and_resize needs sizes, not scales; bool and 64-bit integers need mode nearest"}},
      {"SpaceToDepth", {space_to_depth}},
      {"Upsample", {upsample, 7}},
  });
}

}  // namespace tilecast::onnx

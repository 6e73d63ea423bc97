// Importers of the operators that read an image at places which come from data.
#include "onnx/windows.h"
#include "ops/indexing.h"
#include "ops/matmul.h"

namespace tilecast::onnx {
namespace {

enum class Filter : std::uint8_t { linear, nearest, cubic };
/// What lies beyond the edge. A mirror stands on the last pixel's centre, or at its outer side.
enum class Beyond : std::uint8_t { zeros, edge, mirror_outside, mirror_on_centre };

struct Tap {
  Term pixel;
  std::optional<Term> weight;
};

/// With zeros beyond the edge, pixel `size` stands for them.
Term pixel_within(const Term& pixel, const Term& size, Beyond beyond) {
  if (beyond == Beyond::zeros) return select((0 <= pixel) & (pixel < size), pixel, size);
  if (beyond == Beyond::edge) return min(max(pixel, 0), size - 1);
  const bool outside = beyond == Beyond::mirror_outside;
  const Term period = max(outside ? size * 2 : size * 2 - 2, 1);
  const Term phase = pixel % period;
  return min(phase, period - phase - (outside ? 1 : 0));
}

std::vector<Tap> taps_around(const Term& given, const Term& size, Filter filter, Beyond beyond) {
  constexpr double kFar = 1 << 30;
  const Term place = min(max(given, -kFar), kFar);
  const Term first = place.apply(filter == Filter::nearest ? Fn::round : Fn::floor);
  const Term start = first.cast(DType::int32);
  const auto pixel = [&](int step) {
    return pixel_within(start + step, size.cast(DType::int32), beyond).cast(DType::int64);
  };
  if (filter == Filter::nearest) return {{pixel(0)}};
  const Term t = place - first;
  const Term u = 1 - t;
  if (filter == Filter::linear) return {{pixel(0), u}, {pixel(1), t}};
  // Keys's cubic with a slope of -0.75.
  const auto near = [](const Term& d) { return (d * 1.25 - 2.25) * d * d + 1; };
  return {{pixel(-1), t * u * u * -0.75},
          {pixel(0), near(t)},
          {pixel(1), near(u)},
          {pixel(2), u * t * t * -0.75}};
}

/// Reads images [batch, channels, sizes...] at `places`, which are in pixels and [batch, points]
/// for each axis. Gives [batch, points, channels], so that each tap copies a run of channels.
class Sampler {
 public:
  Sampler(Term images, const std::vector<Term>& places, Filter filter, Beyond beyond)
      : rows_(images) {
    check_supported(places.size() <= 4, "more than 4 spatial axes are not supported");
    images = images.move_axis(1, -1);
    for (int axis = 1; axis <= count(places); ++axis) {
      taps_.push_back(taps_around(places[axis - 1], images.size(axis), filter, beyond));
      if (beyond == Beyond::zeros) images = images.pad(axis, 0, 1);
      sizes_.push_back(images.size(axis));
    }
    rows_ = images.reshape({images.numel(0, -1), images.size(-1)});
  }

  Term blend(const Term& row, std::size_t axis = 0) const {
    if (axis == taps_.size()) return rows_.with(Gather{0, false}, {row});
    std::optional<Term> sum;
    for (const auto& [pixel, weight] : taps_[axis]) {
      Term part = blend(row * sizes_[axis] + pixel, axis + 1);
      if (weight) part = part * weight->unsqueeze({2});
      sum = sum ? *sum + part : part;
    }
    return sum.value_or(row);
  }

 private:
  Term rows_;
  std::vector<std::vector<Tap>> taps_;
  std::vector<Term> sizes_;
};

Term sample(const Term& images, const std::vector<Term>& places, Filter filter, Beyond beyond) {
  return Sampler(images, places, filter, beyond).blend(images.size(0).iota().unsqueeze({1}));
}

Node* grid_sample(NodeImporter& n) {
  const auto filter = static_cast<Filter>(
      n.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3);
  const bool aligned = n.flag("align_corners");
  auto beyond = static_cast<Beyond>(n.choice("padding_mode", {"zeros", "border", "reflection"}));
  if (aligned && beyond == Beyond::mirror_outside) beyond = Beyond::mirror_on_centre;
  Term x = n.term(0).widened();
  if (filter != Filter::nearest && !is_floating(x.dtype())) x = x.cast(DType::float64);
  const int rank = x.rank() - 2;
  check(rank > 0 && n.term(1).rank() == x.rank(), "the grid's shape {} does not fit the input's {}",
        n.input(1)->shape(), x->shape());
  Term grid = n.term(1).widened().reshape({x.size(0), n.term(1).numel(1, -1), rank});
  if (filter != Filter::nearest) grid = grid.cast(x.dtype());
  std::vector<Term> places;
  for (int axis = 0; axis < rank; ++axis) {
    const Term size = x.size(2 + axis).cast(grid.dtype());
    const Term from_edge = grid.at(2, rank - 1 - axis) + 1;
    places.push_back(aligned ? from_edge / 2 * (size - 1) : (from_edge * size - 1) / 2);
  }
  return sample(x, places, filter, beyond)
      .reshape({n.term(1).shape(0, -1), x.size(1)})
      .move_axis(-1, 1)
      .cast(n.input(0)->dtype());
}

Node* affine_grid(NodeImporter& n) {
  const int rank = n.term(1).length() - 2;
  check(rank == 2 || rank == 3, "the size must have 4 or 5 entries, but has {}", rank + 2);
  const Term theta = n.term(0).widened().reshape({n.term(1).at(0, 0), rank, rank + 1});
  const auto column = [&](int index) {
    return theta.at(2, index).unsqueeze(axes_from(1, rank + 1));
  };
  Term grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Term size = n.term(1).at(0, 2 + axis);
    const Term twice = size.iota().cast(theta.dtype()) * 2;
    const Term line = n.flag("align_corners") ? twice / max(size - 1, 1).cast(theta.dtype()) - 1
                                              : (twice + 1) / size.cast(theta.dtype()) - 1;
    grid = grid + line.unsqueeze(axes_from(1, rank - axis + 1)) * column(rank - 1 - axis);
  }
  return grid.cast(n.input(0)->dtype());
}

/// Where each tap of each window reads, as [batch * offset groups, taps * windows] for each axis.
std::vector<Term> deformed_places(NodeImporter& n, const Term& w, const Term& planes) {
  const int rank = w.rank() - 2;
  const Dims dilations = or_filled(n.dims("dilations"), rank, 1, "dilations");
  const Dims strides = or_filled(n.dims("strides"), rank, 1, "strides");
  const Dims pads = or_filled(n.dims("pads"), 2 * rank, 0, "pads");
  std::vector<Term> windows;
  for (int axis = 0; axis < rank; ++axis) {
    const Term span = (w.size(2 + axis) - 1) * dilations[axis] + 1;
    const Term size = n.term(0).size(2 + axis) + pads[axis] + pads[rank + axis];
    windows.push_back((size - span) / strides[axis] + 1);
  }
  const Term offsets = n.term(2).widened().reshape(
      {planes, w.shape(2), rank, w.list({windows.begin(), windows.end()})});
  std::vector<Term> places;
  for (int axis = 0; axis < rank; ++axis) {
    Sizes spread(2 * static_cast<std::size_t>(rank), 1);
    const Term plain =
        tap_positions(w.size(2 + axis), windows[axis], dilations[axis], strides[axis]);
    spread[axis] = plain.size(0);
    spread[rank + axis] = plain.size(1);
    const Term moved =
        offsets.at(1 + rank, axis) + (plain - pads[axis]).reshape(spread).cast(w.dtype());
    places.push_back(moved.reshape({planes, moved.numel(1)}));
  }
  return places;
}

Node* deform_conv(NodeImporter& n) {
  n.ignore("kernel_shape");  // The weights have it.
  const Term x = n.term(0).widened();
  const Term w = n.term(1).widened();
  check(x.rank() > 2 && w.rank() == x.rank(), "the weights' shape {} does not fit the input's {}",
        w->shape(), x->shape());
  const int64_t groups = n.integer("group", 1);
  const int64_t offset_groups = n.integer("offset_group", 1);
  const Term planes = x.size(0) * offset_groups;
  const Term taps = w.numel(2);
  const Term windows = n.term(2).numel(2);
  Term read = sample(x.reshape({planes, x.size(1) / offset_groups, x.shape(2)}),
                     deformed_places(n, w, planes), Filter::linear, Beyond::zeros);
  if (n.optional_input(4) != nullptr) {
    read = read * n.term(4).widened().reshape({planes, taps * windows, 1});
  }
  const Term rows = read.reshape({x.size(0), offset_groups, taps, windows, read.size(2)})
                        .transpose({0, 3, 2, 1, 4})
                        .reshape({x.size(0) * windows, taps, groups, w.size(1)})
                        .transpose({2, 0, 1, 3})
                        .reshape({groups, x.size(0) * windows, w.numel(1)});
  const Term matrices = w.move_axis(1, -1).reshape({groups, w.size(0) / groups, w.numel(1)});
  Term y = rows.with(MatMul{}, {matrices.transpose({0, 2, 1})})
               .transpose({1, 0, 2})
               .reshape({x.size(0), n.term(2).shape(2), w.size(0)});
  if (n.optional_input(3) != nullptr) y = y + n.term(3).widened().reshape({w.size(0)});
  return y.move_axis(-1, 1).cast(n.input(0)->dtype());
}

}  // namespace

void add_sampling_importers(ImporterTable& table) {
  constexpr std::string_view kAxes = "1 to 4 spatial axes";
  table.insert({
      {"AffineGrid", {affine_grid}},
      {"DeformConv", {deform_conv, 1, kAxes}},
      {"GridSample", {grid_sample, 1, kAxes}},
  });
}

}  // namespace tilecast::onnx

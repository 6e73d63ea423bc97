// Interpolation to another size: from sizes and filters to each axis's taps.
#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "expr/formulas.h"
#include "layout/axes.h"
#include "ops/indexing.h"
#include "ops/resample.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Kept as a fraction, so that positions which are whole numbers come out as such.
struct Scale {
  double result;
  double input;
  double first = 0;  ///< The ends of a crop, as fractions of the axis.
  double last = 1;

  double ratio() const { return result / input; }
};

Dims resized_axes(const Resize& op, const Inference& in) {
  const Dims axes = op.axes.empty() ? iota(in.rank(0)) : normalize_axes(op.axes, in.rank(0));
  if (!may_be_equal(in.shape(1), {axes.size()})) {
    fail(ErrorKind::value, "{} must have one entry for each of {} axes", in.describe(1),
         axes.size());
  }
  return axes;
}

/// The scale of each of `axes`. Empty while that depends on data or on an unknown size.
std::vector<Scale> scales_of(const Resize& op, const Inference& in, const Dims& axes) {
  const Tensor& target = in.fact(1).constant;
  const bool by_size = is_integer(in.dtype(1));
  if (!target.defined() || (by_size && !is_known(pick(in.shape(0), axes)))) return {};
  std::vector<Scale> scales;
  for (const double value : to_doubles(target)) {
    check(by_size || (value > 0 && std::isfinite(value)), "the scale {} is not positive", value);
    scales.push_back({value, by_size ? in.shape(0)[axes[count(scales)]].value() : 1.0});
  }
  if (by_size && op.aspect != Resize::Aspect::stretch && !scales.empty()) {
    const auto [least, most] = std::ranges::minmax(scales, {}, &Scale::ratio);
    std::ranges::fill(scales, op.aspect == Resize::Aspect::not_larger ? least : most);
  }
  return scales;
}

Dim scaled_size(const Inference& in, Dim size, Scale scale) {
  if (!size.known()) {
    const bool whole = scale.ratio() == std::floor(scale.ratio()) && scale.ratio() < 0x1p31;
    return whole ? size * static_cast<int64_t>(scale.ratio()) : in.unknown();
  }
  const double exact = static_cast<double>(size.value()) * scale.result / scale.input;
  check(exact < 0x1p58, "{} elements cannot be scaled by {}", size, scale.ratio());
  return static_cast<int64_t>(is_integer(in.dtype(1)) ? exact + 0.5 : exact);
}

/// Where result `x` of `results` lies among `size` elements.
double source_of(Resize::Grid grid, double x, double results, double size, Scale scale) {
  using enum Resize::Grid;
  const double centred = (x + 0.5) * scale.input / scale.result - 0.5;
  switch (grid) {
    case half_pixel_symmetric: return centred + (size - results / scale.ratio()) / 2;
    case pytorch_half_pixel: return results > 1 ? centred : 0;
    case align_corners: return results > 1 ? x * (size - 1) / (results - 1) : 0;
    case asymmetric: return x * scale.input / scale.result;
    case tf_half_pixel_for_nn: return (x + 0.5) * scale.input / scale.result;
    case tf_crop_and_resize: {
      const double span = (scale.last - scale.first) * (size - 1);
      return (results > 1 ? x * span / (results - 1) : span / 2) + scale.first * (size - 1);
    }
    default: return centred;
  }
}

double nearest(Resize::Rounding rounding, double x, Scale scale) {
  using enum Resize::Rounding;
  switch (rounding) {
    case half_up: return std::floor(x + 0.5);
    case down: return std::floor(x);
    case up: return std::ceil(x);
    case down_if_growing: return scale.ratio() < 1 ? std::ceil(x) : std::floor(x);
    default: return std::ceil(x - 0.5);
  }
}

double filter_weight(const Resize& op, double distance) {
  const double t = std::abs(distance);
  const double a = op.cubic_slope;
  if (op.filter == Resize::Filter::linear) return std::max(1 - t, 0.0);
  if (t < 1) return (t - 1) * ((a + 2) * t * t - t - 1);
  return t < 2 ? a * (t - 1) * (t - 2) * (t - 2) : 0;
}

void add_filter_taps(const Resize& op, Taps& taps, double centre, int64_t size, double width) {
  const double reach = (op.filter == Resize::Filter::linear ? 1 : 2) * width;
  double total = 0;
  for (auto at = static_cast<int64_t>(std::ceil(centre - reach)); at <= centre + reach; ++at) {
    const double weight = filter_weight(op, (at - centre) / width);
    const int64_t inside = std::clamp<int64_t>(at, 0, size - 1);
    if (weight == 0 || (op.excludes_outside && inside != at)) continue;
    taps.add(inside, weight);
    total += weight;
  }
  for (double& weight : std::span(taps.weights).subspan(taps.starts.back())) weight /= total;
}

/// For a crop, `inside` gets whether each result lies within the data.
Taps taps_of(const Resize& op, int64_t size, int64_t results, Scale scale,
             std::vector<int64_t>& inside) {
  const bool crops = op.grid == Resize::Grid::tf_crop_and_resize;
  Taps taps;
  if (size == results && scale.ratio() == 1 && scale.first == 0 && scale.last == 1) return taps;
  for (int64_t x = 0; x < results; ++x) {
    double centre = source_of(op.grid, x, results, size, scale);
    if (crops && inside.emplace_back(0 <= centre && centre <= size - 1) == 0) centre = 0;
    if (op.filter == Resize::Filter::nearest) {
      taps.add(std::clamp<int64_t>(nearest(op.rounding, centre, scale), 0, size - 1));
    } else {
      add_filter_taps(op, taps, centre, size, op.antialias ? std::max(1 / scale.ratio(), 1.0) : 1);
    }
    taps.finish();
  }
  return taps;
}

Operand interpolate(Call& call, Resize::Filter filter, std::vector<Taps> taps) {
  Operand x = call[0];
  if (filter != Resize::Filter::nearest)
    return resample(call, "resize", Blend::sum, std::move(taps));
  // The maximum of one tap is that tap, bit for bit.
  if (is_floating(x.dtype)) return resample(call, "resize", Blend::maximum, std::move(taps));
  const Dims order = x.layout.axis_order();
  x.layout = x.layout.permuted(order);
  for (int i = x.rank() - 1; i >= 0; --i) {
    const std::vector<int64_t>& positions = taps[order[i]].positions;
    if (positions.empty()) continue;
    x = call.schedule.call(Gather{i}, {x, call.schedule.constant(integer_list(positions))});
  }
  return x.with(x.layout.permuted(inverse(order)));
}

}  // namespace

void Resize::infer(Inference& in) const {
  if (filter != Filter::nearest) expect_resampled_dtype(in);
  check_supported(grid != Grid::tf_crop_and_resize || is_integer(in.dtype(1)),
                  "tf_crop_and_resize is not supported with scales, only with sizes");
  const Dims resized = resized_axes(*this, in);
  const std::vector<Scale> scales = scales_of(*this, in, resized);
  const bool exact = is_integer(in.dtype(1)) && aspect == Aspect::stretch;
  Shape shape = in.shape(0);
  for (int i = 0; i < resized.size(); ++i) {
    Dim& size = shape[resized[i]];
    const Dim wanted = exact            ? in.elements(1)[i]
                       : scales.empty() ? in.unknown()
                                        : scaled_size(in, size, scales[i]);
    if (below(wanted, 0) || (size == 0 && below(0, wanted))) {
      fail(ErrorKind::value, "axis {} of {} cannot be resized to {}", resized[i], in.describe(0),
           wanted);
    }
    size = wanted;
  }
  in.set_shape(shape);
}

Operand Resize::prepare(Call& call) const {
  const Dims resized = resized_axes(*this, call);
  std::vector<Scale> scales = scales_of(*this, call, resized);
  if (grid == Grid::tf_crop_and_resize) {
    const std::vector<double> ends = to_doubles(call.fact(2).constant);
    check(ends.size() == 2 * scales.size(), "{} must have a start and an end for each of {} axes",
          call.describe(2), scales.size());
    for (int i = 0; i < count(scales); ++i) {
      scales[i].first = ends[i];
      scales[i].last = ends[scales.size() + i];
    }
  }
  std::vector<Taps> taps(call.rank(0));
  std::vector<std::vector<int64_t>> inside(taps.size());
  for (int i = 0; i < resized.size(); ++i) {
    const int64_t axis = resized[i];
    const int64_t results = call.result_shape()[axis];
    call.schedule.expect_table(antialias ? std::max(results, call[0].shape()[axis]) : results,
                               filter == Filter::nearest ? 1 : 4);
    taps[axis] = taps_of(*this, call[0].shape()[axis], results, scales[i], inside[axis]);
  }
  Operand y = interpolate(call, filter, std::move(taps));
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (!std::ranges::contains(inside[axis], 0)) continue;
    const Dims shape = Dims{y.shape()[axis]} + Dims::filled(y.rank() - 1 - axis, 1);
    y = call.schedule.map(
        select(Expr::input(1, DType::boolean), Expr::input(0, y.dtype),
               Expr::constant(y.dtype, outside)),
        {y, call.schedule.constant(from_integers(inside[axis], shape, DType::boolean))});
  }
  return y;
}

}  // namespace tilecast

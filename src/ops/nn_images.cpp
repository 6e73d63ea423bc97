// The operators of nn.h that change an image's size: pooling and interpolation.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "layout/axes.h"
#include "ops/nn_call.h"
#include "ops/pool.h"
#include "ops/resize.h"
#include "tensor/values.h"

namespace tilecast::nn {
namespace {

Tensor pool(std::string_view name, Pool::Kind kind, int rank, const Tensor& x, const Dims& kernel,
            const PoolOptions& options) {
  const Settings settings{
      kind, rank, kernel, options.stride, options.padding, options.dilation, options.ceil_mode};
  return run_recipe(name, settings, {&x}, 1, [&](Schedule& schedule, auto in) {
    const Dims pads = for_each_axis(options.padding, rank, "padding");
    const Pool op{kind,
                  for_each_axis(kernel, rank, "kernel_size"),
                  {for_each_axis(options.stride.empty() ? kernel : options.stride, rank, "stride"),
                   for_each_axis(options.dilation, rank, "dilation"), pads + pads,
                   Window::Padding::given, options.ceil_mode}};
    for (int axis = 0; axis < rank; ++axis) {
      check(pads[axis] <= op.kernel[axis] / 2, "padding {} is more than half of kernel_size {}",
            pads, op.kernel);
    }
    return on_batch(*in[0], rank, [&](const Operand& image) { return schedule.call(op, {image}); });
  });
}

Tensor adaptive_pool(std::string_view name, bool averages, int rank, const Tensor& x,
                     const Dims& sizes) {
  return run_recipe(name, {rank, sizes}, {&x}, 1, [&](Schedule& schedule, auto in) {
    return on_batch(*in[0], rank, [&](const Operand& image) {
      AdaptivePool op{averages, for_each_axis(sizes, rank, "output_size")};
      for (int axis = 0; axis < rank; ++axis) {
        if (op.sizes[axis] == -1) op.sizes[axis] = image.shape()[2 + axis];
      }
      return schedule.call(op, {image});
    });
  });
}

struct Mode {
  std::string_view name;
  Resize::Filter filter;
  int rank;  ///< The spatial axes that it is for, or 0 for any.
};

constexpr std::array<Mode, 7> kModes{{
    {"nearest", Resize::Filter::nearest, 0},
    {"nearest-exact", Resize::Filter::nearest, 0},
    {"area", Resize::Filter::nearest, 0},
    {"linear", Resize::Filter::linear, 1},
    {"bilinear", Resize::Filter::linear, 2},
    {"trilinear", Resize::Filter::linear, 3},
    {"bicubic", Resize::Filter::cubic, 2},
}};

Resize resize_of(const Mode& mode, const InterpolateOptions& options, int rank) {
  check(mode.rank == 0 || mode.rank == rank, "mode \"{}\" needs an input of {} axes, but it has {}",
        mode.name, mode.rank + 2, rank + 2);
  check(mode.rank != 0 || !(options.align_corners || options.antialias),
        "mode \"{}\" takes neither align_corners nor antialias", mode.name);
  check_supported(!(options.align_corners && options.antialias),
                  "antialias together with align_corners is not supported");
  const bool floors = mode.name == "nearest";
  return {.axes = iota(rank + 2).slice(2, rank + 2),
          .filter = mode.filter,
          .grid = floors                  ? Resize::Grid::asymmetric
                  : options.align_corners ? Resize::Grid::align_corners
                                          : Resize::Grid::half_pixel,
          .rounding = floors ? Resize::Rounding::down : Resize::Rounding::half_up,
          // With antialiasing PyTorch takes Pillow's filter and its treatment of the edge.
          .cubic_slope = options.antialias ? -0.5 : -0.75,
          .antialias = options.antialias,
          .excludes_outside = options.antialias};
}

Operand resized(Schedule& schedule, const Operand& x, const Mode& mode,
                const InterpolateOptions& options) {
  const int rank = x.rank() - 2;
  check(1 <= rank && rank <= 3, "the input must have 3 to 5 axes, but has shape {}", x.shape());
  check(options.size.empty() != options.scale_factor.empty(), "give either size or scale_factor");
  const Resize op = resize_of(mode, options, rank);
  std::vector<double> scales = options.scale_factor;
  if (scales.size() == 1) scales.resize(rank, options.scale_factor[0]);
  check(scales.empty() || count(scales) == rank, "scale_factor must have 1 or {} entries", rank);
  Dims sizes = scales.empty() ? for_each_axis(options.size, rank, "size") : Dims{};
  for (const double scale : scales) {
    const double size = std::floor(scale * static_cast<double>(x.shape()[2 + sizes.size()]));
    check(scale > 0 && size < 0x1p58, "scale_factor {} is out of range", scale);
    sizes.push_back(static_cast<int64_t>(size));
  }
  if (mode.name == "area") return schedule.call(AdaptivePool{true, sizes}, {x});
  const bool by_size = scales.empty() || options.recompute_scale_factor;
  const Tensor target =
      by_size ? integer_list(sizes) : from_doubles(scales, {rank}, DType::float64);
  return schedule.call(op, {x, schedule.constant(target)});
}

}  // namespace

Tensor max_pool(int rank, const Tensor& x, const Dims& kernel, const PoolOptions& options) {
  return pool("max_pool", Pool::Kind::max, rank, x, kernel, options);
}

Tensor avg_pool(int rank, const Tensor& x, const Dims& kernel, const PoolOptions& options) {
  return pool("avg_pool",
              options.count_include_pad ? Pool::Kind::average_with_padding : Pool::Kind::average,
              rank, x, kernel, options);
}

Tensor adaptive_max_pool(int rank, const Tensor& x, const Dims& sizes) {
  return adaptive_pool("adaptive_max_pool", false, rank, x, sizes);
}

Tensor adaptive_avg_pool(int rank, const Tensor& x, const Dims& sizes) {
  return adaptive_pool("adaptive_avg_pool", true, rank, x, sizes);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const auto* mode = std::ranges::find(kModes, options.mode, &Mode::name);
  if (mode == kModes.end()) {
    fail(ErrorKind::value, "interpolate: there is no mode \"{}\"; the choices are {}", options.mode,
         join(kModes, &Mode::name));
  }
  const Settings settings{mode - kModes.begin(),          options.size,
                          options.scale_factor,           options.align_corners,
                          options.recompute_scale_factor, options.antialias};
  return run_recipe("interpolate", settings, {&x}, 1, [&](Schedule& schedule, auto in) {
    return resized(schedule, *in[0], *mode, options);
  });
}

}  // namespace tilecast::nn

// Kernels that read a neighbourhood for each result: resampling, unfolding and depthwise filters.
#include <cmath>
#include <numeric>

#include "cuda/kernels.h"
#include "cuda/source.h"
#include "tensor/values.h"

namespace tilecast::cuda {
namespace {

/// A thread for each pack of a result. Packs run along `channels` if that is innermost.
struct Results {
  Dims order;
  int width = 1;
  int64_t packs;
  Names at;  ///< By axis.

  Results(Source& source, const Layout& out, int64_t channels, std::span<const DType> dtypes)
      : order(out.axis_order()), at(out.rank()) {
    if (channels >= 0) width = pack_width(out.shape[channels], dtypes, pitch(out, channels));
    Dims shape = out.shape;
    if (width > 1) shape[channels] /= width;
    packs = product(shape);
    const Names found = source.unravel(source.thread_below(packs), pick(shape, order));
    for (int i = 0; i < order.size(); ++i) at[order[i]] = found[i];
    if (width > 1) at[channels] = source.define("I", fmt::format("{} * {}", at[channels], width));
  }

  static Pitch pitch(Layout layout, int64_t channels) {
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.shape[axis] == 1) layout.strides[axis] = 0;
    }
    return Pitch(layout.permuted(order_with_last(layout.rank(), channels)).strides);
  }
};

/// Opens a block that runs where the tap lies in the image, and gives its offset there. `at` holds
/// the image and the channel.
std::string open_if_inside(Source& source, const Layout& image, const WindowGeometry& window,
                           Names at, std::span<const std::string> pixel,
                           std::span<const std::string> tap) {
  std::string inside = "true";
  for (int axis = 0; axis < window.kernel.size(); ++axis) {
    const std::string before = source.number(window.pads_before[axis]);
    at.push_back(
        source.define("I", fmt::format("{} * {} + {} * {} - {}", pixel[axis], window.strides[axis],
                                       tap[axis], window.dilations[axis], before)));
    inside +=
        fmt::format(" && 0 <= {0} && {0} < {1}", at.back(), source.number(image.shape[2 + axis]));
  }
  source.open("if ({})", inside);
  return source.offset(at, image.strides);
}

/// Every axis's taps, end to end.
struct TapTables {
  std::vector<int64_t> integers;  ///< For each axis: the starts, and then the offsets.
  std::vector<double> reals;      ///< For each axis: the divisors, and then the weights.
};

}  // namespace

void launch_resample(Schedule& schedule, std::string_view name, const Resampling& resampling,
                     const Operand& out, const Operand& in) {
  const auto& [blend, results, input, taps, separable] = resampling;
  const DType dtype = out.dtype;
  int64_t channels = -1;
  for (int axis = 0; axis < results.rank(); ++axis) {
    if (taps[axis].results() == 0 && results.shape[axis] > 1 && results.strides[axis] == 1)
      channels = axis;
  }
  Source source(name, std::array{dtype, dtype, DType::int64, dtype});
  source.cover(std::array{results, in.layout});
  const Results thread(source, results, channels, {&dtype, 1});
  const bool maximum = blend == Blend::maximum;
  source.line("Pack<{}, {}> y;", dtype, thread.width);
  source.line("for (auto& value : y.of) value = {};", literal(dtype, maximum ? -HUGE_VAL : 0));

  TapTables tables;
  Dims kept = input.strides;
  int64_t spacing = 0;
  int loops = 0;
  std::string offset = "0";
  std::string weight = "1";
  std::string divisor = "1";
  for (int axis = 0; axis < results.rank(); ++axis) {
    const auto& [starts, positions, weights, divisors] = taps[axis];
    if (divisors.empty()) continue;
    const std::string list = source.number(std::ssize(tables.integers));
    source.open("for (I k{0} = p2[{1} + {2}], end = p2[{1} + {2} + 1]; k{0} < end; ++k{0})",
                ++loops, list, thread.at[axis]);
    tables.integers.append_range(starts);
    offset += fmt::format(" + I(p2[{} + k{}])", source.number(std::ssize(tables.integers)), loops);
    for (const int64_t position : positions) {
      spacing = std::gcd(spacing, tables.integers.emplace_back(position * kept[axis]));
    }
    kept[axis] = 0;
    divisor +=
        fmt::format(" * p3[{} + {}]", source.number(std::ssize(tables.reals)), thread.at[axis]);
    tables.reals.append_range(divisors);
    weight += fmt::format(" * p3[{} + k{}]", source.number(std::ssize(tables.reals)), loops);
    tables.reals.append_range(weights);
  }
  const int64_t along = std::max<int64_t>(channels, 0);
  Pitch pitch = Results::pitch({results.shape, kept}, along);
  pitch.outer = std::gcd(pitch.outer, spacing);
  source.line("const auto x = {};",
              source.load(1, offset + " + " + source.offset(thread.at, kept), thread.width, pitch));
  source.repeat("v", thread.width);
  maximum ? source.line("y.of[v] = fn::max(y.of[v], x.of[v]);")
          : source.line("y.of[v] += x.of[v] * ({});", weight);
  source.close(loops + 1);
  if (blend == Blend::average) source.line("for (auto& value : y.of) value /= {};", divisor);
  source.store(source.offset(thread.at, results.strides), thread.width,
               Results::pitch(results, along), "y");
  schedule.launch(
      source.kernel_for(thread.packs),
      {out, in, schedule.constant(integer_list(tables.integers)),
       schedule.constant(from_doubles(tables.reals, {std::ssize(tables.reals)}, dtype))});
}

Kernel unfold_kernel(const Layout& out, const Layout& image, const WindowGeometry& window) {
  const std::array dtypes{DType::float32, DType::float32};
  const int channels = 1 + window.kernel.size();
  Source source("unfold", dtypes);
  source.cover(std::array{out, image});
  const Results thread(source, out, channels, dtypes);
  const std::span<const std::string> at = thread.at;
  source.line("Pack<float, {}> y = {{}};", thread.width);
  const std::string offset = open_if_inside(source, image, window, {at[0], at[channels]},
                                            at.subspan(1), at.subspan(channels + 1));
  source.line("y = {};", source.load(1, offset, thread.width, Results::pitch(image, 1)));
  source.close();
  source.store(source.offset(thread.at, out.strides), thread.width, Results::pitch(out, channels),
               "y");
  return source.kernel_for(thread.packs);
}

Kernel depthwise_kernel(std::span<const Operand> operands, const WindowGeometry& window,
                        const Expr& epilogue) {
  constexpr int64_t kMostUnrolled = 64;
  std::vector<DType> dtypes;
  for (const Operand& operand : operands) dtypes.push_back(operand.dtype);
  Source source("depthwise_conv", dtypes);
  for (const Operand& operand : operands) source.cover({&operand.layout, 1});
  const Layout& out = operands[0].layout;
  const Layout& image = operands[1].layout;
  const Layout& filters = operands[2].layout;
  const Results thread(source, out, 1, dtypes);
  const int width = thread.width;
  const int64_t taps = product(window.kernel);

  source.line("Pack<float, {}> y = {{}};", width);
  source.line("#pragma unroll {}", taps <= kMostUnrolled ? taps : 1);
  source.open("for (int tap = 0; tap < {}; ++tap)", taps);
  Names tap;
  for (int64_t inner = taps; const int64_t size : window.kernel) {
    tap.push_back(fmt::format("(tap / {} % {})", inner /= size, size));
  }
  source.line("Pack<float, {}> x = {{}};", width);
  const std::string offset = open_if_inside(source, image, window, {thread.at[0], thread.at[1]},
                                            std::span(thread.at).subspan(2), tap);
  source.line("x = {};", source.load(1, offset, width, Results::pitch(image, 1)));
  source.close();
  source.line("const auto w = {};",
              source.load(2, source.offset({"tap", thread.at[1]}, filters.strides), width,
                          Pitch(filters.strides)));
  source.repeat("v", width);
  source.line("y.of[v] = fmaf(x.of[v], w.of[v], y.of[v]);");
  source.close(2);
  for (int i = 3; i < count(operands); ++i) {
    const Layout& extra = operands[i].layout;
    source.line(
        "const auto x{} = {};", i - 2,
        source.load(i, source.offset(thread.at, extra.strides), width, Results::pitch(extra, 1)));
  }
  source.repeat("v", width);
  source.line("y.of[v] = {};", source.map(epilogue, [](int i) {
    return i == 0 ? std::string("y.of[v]") : fmt::format("x{}.of[v]", i);
  }));
  source.close();
  source.store(source.offset(thread.at, out.strides), width, Results::pitch(out, 1), "y");
  return source.kernel_for(thread.packs, 2 * taps * out.numel());
}

}  // namespace tilecast::cuda

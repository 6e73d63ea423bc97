// Kernels that count along an axis.
#include <algorithm>
#include <cmath>

#include "cuda/kernels.h"
#include "cuda/source.h"

namespace tilecast::cuda {

Kernel iota_kernel(int64_t size) {
  Source source("iota", std::array{DType::int64});
  source.cover({{Layout::dense({size})}});
  source.line("p0[{0}] = {0};", source.thread_below(size));
  return source.kernel_for(size);
}

/// A warp takes a line, or a thread does where lines lie side by side. Floats add up in float64.
Kernel cumsum_kernel(Running running, DType dtype, const Layout& out, const Layout& in,
                     bool exclusive) {
  const std::array layouts{out, in};
  const MergedAxes lines(layouts, iota(in.rank() - 1));
  const bool abreast = lines.numel() >= 1024 && std::abs(in.strides.back()) > 1;
  const int lanes = abreast ? 1 : 32;
  const DType wide = is_floating(dtype) ? DType::float64 : dtype;
  const std::string_view op = running == Running::sum       ? "fn::add"
                              : running == Running::product ? "fn::mul"
                                                            : "fn::log_sum_exp";
  const double identity = running == Running::sum ? 0 : running == Running::product ? 1 : -HUGE_VAL;

  Source source("cumsum", std::array{dtype, dtype});
  source.cover(layouts);
  source.cover({{Layout::dense({lines.numel(), lanes})}});
  const std::string thread = source.thread_below(lines.numel() * lanes);
  const Names at =
      source.unravel(source.define("I", fmt::format("{} / {}", thread, lanes)), lines.shape);
  const auto element = [&](int i) {
    const std::string line = source.offset(at, lines.strides[i]);
    return fmt::format("p{}[{} + j * {}]", i, line, source.stride(layouts[i].strides.back()));
  };
  source.line("const int lane = threadIdx.x % {};", lanes);
  source.line("const I size = {};", source.number(in.shape.back()));
  source.line("using T = {};", wide);
  source.line("const T identity = {};", literal(wide, identity));
  source.line("T before = identity;");
  source.open("for (I j = lane; j - lane < size; j += {})", lanes);
  source.line("T sum = j < size ? T({}) : identity;", element(1));
  source.line("T earlier = before;");
  if (lanes > 1) {
    source.open("for (int d = 1; d < 32; d *= 2)");
    source.line(
        "if (const T other = __shfl_sync(~0U, sum, lane - d); lane >= d) sum = {}(other, sum);",
        op);
    source.close();
  }
  source.line("before = sum = {}(before, sum);", op);
  if (lanes > 1) {
    source.line("if (const T other = __shfl_sync(~0U, sum, lane - 1); lane > 0) earlier = other;");
    source.line("before = __shfl_sync(~0U, sum, 31);");
  }
  source.line("if (j < size) {} = {}({});", element(0), dtype, exclusive ? "earlier" : "sum");
  source.close();
  return source.kernel_for(lines.numel() * lanes, in.numel());
}

}  // namespace tilecast::cuda

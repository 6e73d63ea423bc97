// The GPU's generated kernels. Those with a twin in src/kernels take what that takes.
#pragma once

#include "kernels/fold_passes.h"
#include "kernels/window_rows.h"
#include "ops/backend.h"

namespace tilecast::cuda {

Kernel map_kernel(std::string_view name, const Expr& expr, std::span<const Layout> layouts,
                  std::span<const DType> dtypes);
Kernel copy_kernel(const Layout& to, const Layout& from, int64_t element_size);
Kernel gather_kernel(const Lookup& lookup, int64_t element_size);

Kernel offsets_kernel(int64_t tuples, const std::vector<IndexedAxis>& axes);
Kernel unravel_kernel(int64_t size, const IndexedAxis& flat, const Layout& table);
Kernel scatter_kernel(Update update, DType dtype, const Lookup& lookup);

Kernel iota_kernel(int64_t size);
Kernel cumsum_kernel(Running running, DType dtype, const Layout& out, const Layout& in,
                     bool exclusive);

/// A formula over lines, which span the last `inner` axes.
struct Lines {
  FoldFormula formula;
  /// Of the output and then each input. The output's lines may have one element.
  std::vector<Layout> layouts;
  std::vector<DType> dtypes;
  int inner = 1;
  /// Above 1, each line is cut into so many, and the output's last axis has one element for each.
  int64_t parts = 1;
};

Kernel lines_kernel(std::string_view name, const Lines& lines);
/// How many parts keep the GPU busy, and each thread's sum short.
int64_t parts_of(const Lines& lines);

void launch_resample(Schedule& schedule, std::string_view name, const Resampling& resampling,
                     const Operand& out, const Operand& in);
/// `out` is [images, pixels..., channels, taps...], dense in any order.
Kernel unfold_kernel(const Layout& out, const Layout& image, const WindowGeometry& window);
/// The operands are the result, the image, the filters as [taps, channels], and the extras of
/// `epilogue`, which have the result's shape.
Kernel depthwise_kernel(std::span<const Operand> operands, const WindowGeometry& window,
                        const Expr& epilogue);

/// `dtype` is that of Q, K, V and the result.
Kernel attention_kernel(const AttentionLayouts& layouts, DType dtype, const Expr& score,
                        AttentionGuard guard, bool tensor_cores);

}  // namespace tilecast::cuda

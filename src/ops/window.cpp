// The sliding window that convolution and pooling share.
#include "ops/window.h"

#include <algorithm>

#include "base/limits.h"
#include "kernels/window_rows.h"
#include "layout/axes.h"
#include "ops/schedule.h"

namespace tilecast {

Dims or_filled(const Dims& given, int size, int64_t usual, std::string_view what) {
  if (given.empty()) return Dims::filled(size, usual);
  check(given.size() == size, "{} {} must have {} entries", what, given, size);
  check(std::ranges::min(given) >= usual, "{} {} must be at least {}", what, given, usual);
  check(std::ranges::max(given) <= kMaxWindow, "{} {} must be at most {}", what, given, kMaxWindow);
  return given;
}

Window Window::spelled_out(const Inference& in, const Shape& kernel) const {
  const int rank = kernel.size();
  if (in.rank(0) != rank + 2) {
    fail(ErrorKind::value, "a window of {} axes needs an input of {}, but got {}", rank, rank + 2,
         in.describe(0));
  }
  check_supported(1 <= rank && rank <= 3, "windows of {} axes are not supported; 1 to 3 are", rank);
  for (const Dim size : kernel) check(!below(size, 1), "the kernel {} is empty", kernel);
  const Window full{or_filled(strides, rank, 1, "strides"),
                    or_filled(dilations, rank, 1, "dilations"),
                    or_filled(pads, 2 * rank, 0, "pads"), padding, rounds_up};
  for (int axis = 0; axis < rank; ++axis) {
    check(!below(kMaxWindow / full.dilations[axis], kernel[axis] - 1),
          "the kernel {} with dilations {} spans more than {}", kernel, full.dilations, kMaxWindow);
  }
  return full;
}

Window::Fit Window::fit(const Inference& in, const Shape& kernel) const {
  const int rank = kernel.size();
  const Window full = spelled_out(in, kernel);
  Fit fit;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim size = in.shape(0)[2 + axis];
    const Dim span = (kernel[axis] - 1) * full.dilations[axis] + 1;
    const Dim step = full.strides[axis];
    Dim before = full.pads[axis];
    Dim after = full.pads[rank + axis];
    if (padding != Padding::given) {
      const Dim total = max(((size + (step - 1)) / step - 1) * step + span - size, 0);
      before = padding == Padding::same_upper ? total / 2 : total - total / 2;
      after = total - before;
    }
    const Dim room = size + (before + after - span + (rounds_up ? step - 1 : 0));
    if (below(room, 0)) {
      fail(ErrorKind::value, "the window spans {} on axis {}, more than {} has with its padding",
           span, 2 + axis, in.describe(0));
    }
    Dim windows = room / step + 1;
    // A window must start within the input or the padding before it.
    if (rounds_up) windows = min(windows, (size + before + (step - 1)) / step);
    fit.output.push_back(windows);
    fit.before.push_back(before);
    fit.after.push_back(after);
  }
  return fit;
}

WindowGeometry Window::geometry(const Call& call, const Dims& kernel) const {
  // Kernels list a window's taps, and the floats of a pixel that stands for the padding.
  call.schedule.expect_table(Layout::dense(kernel).numel() + call[0].shape()[1] / 8);
  return geometry(static_cast<const Inference&>(call), kernel);
}

WindowGeometry Window::geometry(const Inference& in, const Dims& kernel) const {
  const Fit concrete = fit(in, to_shape(kernel));
  return {kernel,
          or_filled(strides, kernel.size(), 1, "strides"),
          or_filled(dilations, kernel.size(), 1, "dilations"),
          numbers_of(concrete.before),
          numbers_of(concrete.after),
          numbers_of(concrete.output)};
}

Dims channels_last(int rank) { return rank < 3 ? Dims{} : order_with_last(rank, 1); }

std::optional<Layout> as_pixel_rows(const Layout& image, int64_t groups) {
  const int64_t channels = image.shape[1];
  const Layout last = image.permuted(channels_last(image.rank()));
  const int64_t pixels = product(last.shape.slice(0, last.rank() - 1));
  const std::optional<Layout> rows = last.reshaped({pixels, groups, channels / groups});
  if (!rows) return std::nullopt;
  return rows->permuted({1, 0, 2});
}

}  // namespace tilecast

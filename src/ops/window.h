// The sliding window that convolution and pooling share.
#pragma once

#include "ops/op.h"

namespace tilecast {

struct WindowGeometry;

/// Over the axes of an image [images, channels, spatial...] from the third on. An empty list means
/// all ones, or no padding.
struct Window {
  enum class Padding : std::uint8_t { given, same_upper, same_lower };

  Dims strides;
  Dims dilations;
  Dims pads;  ///< Before each axis, and then after each.
  Padding padding = Padding::given;
  bool rounds_up = false;  ///< Whether a last window may overhang the padding.

  /// This window with no list left empty. Throws unless it suits `kernel` and input 0 of `in`.
  Window spelled_out(const Inference& in, const Shape& kernel) const;

  struct Fit {
    Shape output, before, after;
  };
  /// Checks the window against input 0 of `in`.
  Fit fit(const Inference& in, const Shape& kernel) const;
  /// The same for concrete shapes, as kernels take it.
  WindowGeometry geometry(const Inference& in, const Dims& kernel) const;
  /// The same for an operator that is being prepared, if its schedule allows so large a window.
  WindowGeometry geometry(const Call& call, const Dims& kernel) const;

  void attributes(Attributes& visit) {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads", pads);
    visit("padding", padding, Padding::same_lower);
    visit("rounds_up", rounds_up);
  }
};

/// `given`, checked to have `size` entries of at least `usual`; or if it is empty, all `usual`.
Dims or_filled(const Dims& given, int size, int64_t usual, std::string_view what);

/// The axis order with channels innermost.
Dims channels_last(int rank);

/// An image as [groups, pixels, channels of a group], if strides can express that.
std::optional<Layout> as_pixel_rows(const Layout& image, int64_t groups);

}  // namespace tilecast

// The attributes that convolution and pooling share.
#pragma once

#include "onnx/node_importer.h"
#include "ops/window.h"

namespace tilecast::onnx {

/// 0 where the pads are given.
inline int read_auto_pad(NodeImporter& n) {
  return n.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}

inline Window read_window(NodeImporter& n) {
  Window window{n.dims("strides"), n.dims("dilations"), n.dims("pads")};
  const int padding = read_auto_pad(n);
  if (padding != 0) window.pads = {};
  window.padding = static_cast<Window::Padding>(padding % 3);
  return window;
}

/// Where each tap of each window lies on one axis, as int64 [taps, windows].
inline Term tap_positions(const Term& taps, const Term& windows, int64_t dilation, int64_t stride) {
  return (taps.iota() * dilation).unsqueeze({1}) + windows.iota() * stride;
}

}  // namespace tilecast::onnx

// Convolution in float64.
#pragma once

#include "ops/conv.h"

namespace tilecast {

/// As Conv, with no epilogue. The windows are copied out, and then multiplied.
struct WideConv {
  static constexpr std::string_view kName = "WideConv";
  Window window;
  int64_t groups = 1;

  void attributes(Attributes& visit) {
    window.attributes(visit);
    visit("groups", groups);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// The convolution that suits `dtype`.
inline Op conv_for(DType dtype, const Window& window, int64_t groups) {
  return dtype == DType::float64 ? Op(WideConv{window, groups}) : Op(Conv{window, groups});
}

}  // namespace tilecast

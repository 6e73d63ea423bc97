// Max and average pooling.
#pragma once

#include "ops/window.h"

namespace tilecast {

/// The result is channels-last. NaN propagates.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  static constexpr bool kFloat32 = true;
  enum class Kind : std::uint8_t { max, average, average_with_padding };
  Kind kind = Kind::max;
  Dims kernel;
  Window window;

  void attributes(Attributes& visit) {
    visit("kind", kind);
    visit("kernel", kernel);
    window.attributes(visit);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int /*input*/, int rank, const Dims& /*order*/) { return channels_last(rank); }
};

}  // namespace tilecast

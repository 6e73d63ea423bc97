// Operators on the boxes of a detector.
#pragma once

#include "kernels/regions.h"
#include "ops/window.h"

namespace tilecast {

/// Inputs: float32 or float64 images, corners [regions, 4] in pixels as x1, y1, x2, y2, and the
/// int64 number of each region's image. Gives [regions, channels, rows, columns], channels-last.
struct RegionPool {
  static constexpr std::string_view kName = "RegionPool";
  Dims bins;
  RegionPooling how;

  void attributes(Attributes& visit) {
    visit("bins", bins);
    visit("blend", how.blend, RegionBlend::largest_pixel);
    visit("samples", how.samples);
    visit("least", how.least);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int input, int rank, const Dims& /*order*/) {
    return input == 0 ? channels_last(rank) : Dims{};
  }
};

/// Greedy suppression of overlapping boxes. The inputs are those of suppression_kernel, and then
/// the most boxes to keep for a class.
struct Suppress {
  static constexpr std::string_view kName = "Suppress";
  static bool reads_value(int input) { return input == 4; }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

}  // namespace tilecast

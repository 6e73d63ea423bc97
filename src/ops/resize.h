// Interpolation to another size.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Inputs: data, and for each of `axes` an integer size or a float scale; for a crop, also its
/// starts and ends as fractions. The result has the memory order of the data.
struct Resize {
  static constexpr std::string_view kName = "Resize";
  enum class Filter : std::uint8_t { nearest, linear, cubic };
  /// Where a result lies in the input, by ONNX's names.
  enum class Grid : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  /// Which neighbour is the nearest.
  enum class Rounding : std::uint8_t { half_down, half_up, down, up, down_if_growing };
  /// With sizes: whether all axes share the smallest or the largest of their scales.
  enum class Aspect : std::uint8_t { stretch, not_larger, not_smaller };

  Dims axes;  ///< Empty for all.
  Filter filter = Filter::nearest;
  Grid grid = Grid::half_pixel;
  Rounding rounding = Rounding::half_down;
  Aspect aspect = Aspect::stretch;
  double cubic_slope = -0.75;     ///< Of the cubic filter, one pixel from its centre.
  bool antialias = false;         ///< Whether shrinking widens the filter.
  bool excludes_outside = false;  ///< Whether taps beyond the edge are dropped, or repeat it.
  double outside = 0;             ///< The result where a crop leaves the data.

  void attributes(Attributes& visit) {
    visit("axes", axes);
    visit("filter", filter, Filter::cubic);
    visit("grid", grid, Grid::tf_crop_and_resize);
    visit("rounding", rounding, Rounding::down_if_growing);
    visit("aspect", aspect, Aspect::not_smaller);
    visit("cubic_slope", cubic_slope);
    visit("antialias", antialias);
    visit("excludes_outside", excludes_outside);
    visit("outside", outside);
  }
  static bool reads_value(int input) { return input > 0; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int input, int /*rank*/, const Dims& order) {
    return input == 0 ? order : Dims{};
  }
};

}  // namespace tilecast

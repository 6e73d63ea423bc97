// To and from a bundle: tensors whose elements lie one after another in a flat one.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// A bundle's shapes are rows of a rank and then the sizes, filled up with ones.
inline constexpr int64_t kShapeRow = 1 + kMaxRank;

/// Inputs: data, and the sizes of its pieces along `axis`. Gives each piece's elements in turn.
struct SplitFlat {
  static constexpr std::string_view kName = "SplitFlat";
  int64_t axis = 0;

  void attributes(Attributes& visit) { visit("axis", axis); }
  static bool reads_value(int input) { return input == 1; }
  static void infer(Inference& in);
  Operand prepare(Call& call) const;
};

/// Inputs: a bundle's data and shapes. Concatenates its tensors along `axis`, which may be new.
struct JoinBundle {
  static constexpr std::string_view kName = "JoinBundle";
  int64_t axis = 0;
  bool new_axis = false;
  int64_t rank = -1;  ///< Of the tensors, if it is known in advance.

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("new_axis", new_axis);
    visit("rank", rank);
  }
  static bool reads_value(int input) { return input == 1; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

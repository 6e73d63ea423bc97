// A view whose positions are affine functions of its own.
#pragma once

#include "ops/views.h"

namespace tilecast {

/// Inputs: data, the result's shape, and for each axis of the data a list: how far a step along
/// each axis of the result moves on it, and then where it starts. No position may leave the data.
struct AffineView : ViewOfFirstInput {
  static constexpr std::string_view kName = "AffineView";
  std::string text;  ///< As its author wrote it, for messages.

  void attributes(Attributes& visit) { visit("text", text); }
  void infer(Inference& in) const;
  static Operand prepare(Call& call);
};

}  // namespace tilecast

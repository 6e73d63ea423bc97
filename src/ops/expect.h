// A condition on the input shapes, under which alone a traced model is right.
#pragma once

#include <string>

#include "ops/schedule.h"
#include "ops/views.h"

namespace tilecast {

/// Inputs: data, which is the result, and an integer that must not be 0. Unless `rule` does, the
/// node's source says what the condition is.
struct Expect : ViewOfFirstInput {
  static constexpr std::string_view kName = "Expect";
  std::string rule = "the inputs do not meet this";

  void attributes(Attributes& visit) { visit("rule", rule); }
  void infer(Inference& in) const {
    for (const Dim holds : in.elements(1)) check(holds != 0, "{}", rule);
    in.set_shape(in.shape(0));
  }
  static Operand prepare(Call& call) { return call[0]; }
  static Dims wish(int input, int /*rank*/, const Dims& order) {
    return input == 0 ? order : Dims{};
  }
};

}  // namespace tilecast

// Random numbers, as a function of keys and positions.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// An int64 that is new in every run.
struct Entropy {
  static constexpr std::string_view kName = "Entropy";
  int64_t number = 0;  ///< Tells it from the graph's others.

  void attributes(Attributes& visit) { visit("number", number); }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// Evenly spread over [0, 1). Inputs: the shape, and a list of int64 keys. An element depends on
/// those and on its position alone.
struct Uniform {
  static constexpr std::string_view kName = "Uniform";
  bool wide = false;  ///< Whether it is float64, not float32.

  void attributes(Attributes& visit) { visit("wide", wide); }
  static bool reads_value(int input) { return input == 0; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

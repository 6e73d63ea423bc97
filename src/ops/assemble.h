// Operators that build a new tensor from copies of their inputs, or from positions.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// The same elements in new, contiguous memory.
struct Copy {
  static constexpr std::string_view kName = "Copy";
  static void infer(Inference& in) { in.set_shape(in.shape(0)); }
  static Operand prepare(Call& call);
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int64_t axis = 0;

  void attributes(Attributes& visit) { visit("axis", axis); }
  static bool moves(int /*input*/) { return true; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static Dims wish(int /*input*/, int /*rank*/, const Dims& order) { return order; }
};

/// Inputs: data, and how often to repeat each axis.
struct Repeat {
  static constexpr std::string_view kName = "Repeat";
  static bool reads_value(int input) { return input == 1; }
  static bool moves(int input) { return input == 0; }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// Inputs: data; the amounts before each axis and then after each, which crop if negative; the
/// value for the constant mode; and optionally the axes.
struct Pad {
  static constexpr std::string_view kName = "Pad";
  enum class Mode : std::uint8_t { constant, reflect, edge, wrap };
  Mode mode = Mode::constant;

  void attributes(Attributes& visit) { visit("mode", mode, Mode::wrap); }
  static bool reads_value(int input) { return input == 1 || input == 3; }
  static void infer(Inference& in);
  Operand prepare(Call& call) const;
};

/// Inputs: start, limit and step, of one element each.
struct Arange {
  static constexpr std::string_view kName = "Range";
  static bool reads_value(int /*input*/) { return true; }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

}  // namespace tilecast

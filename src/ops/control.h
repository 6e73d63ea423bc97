// The operators that branches and loops are made of. Graphs stay flat: these mark what depends on
// a condition or repeats, and the runtime's stages act on that.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Inputs: a bool of one element, the result if it is true, and the result if not. What only the
/// other of the two needs is neither planned nor run.
struct Choose {
  static constexpr std::string_view kName = "Choose";
  static bool reads_value(int input) { return input == 0; }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
  static Dims wish(int input, int rank, const Dims& order) {
    return input > 0 && order.size() == rank ? order : Dims{};
  }
};

/// Stages carry these out, and no plan holds them.
struct BetweenStages {
  [[noreturn]] static Operand prepare(Call& call);
};

/// The nodes from here to the LoopEnd run once, and again for as long as that says. Neither has a
/// value.
struct LoopStart : BetweenStages {
  static constexpr std::string_view kName = "LoopStart";
  int64_t number = 0;  ///< Tells it from the graph's others.

  void attributes(Attributes& visit) { visit("number", number); }
  static void infer(Inference& in) { in.set_shape({}); }
};

/// A value that each iteration hands to the next. Inputs: its first value, and the LoopStart.
struct Carried : BetweenStages {
  static constexpr std::string_view kName = "Carried";
  int64_t number = 0;  ///< Tells it from the loop's others.
  Dims changing;       ///< The axes that may not keep their first size.
  bool keeps_rank = true;

  void attributes(Attributes& visit) {
    visit("number", number);
    visit("changing", changing);
    visit("keeps_rank", keeps_rank);
  }
  void infer(Inference& in) const;
};

/// Inputs: whether to go on, the LoopStart, and then each Carried followed by its next value.
struct LoopEnd : BetweenStages {
  static constexpr std::string_view kName = "LoopEnd";
  static void infer(Inference& in);
};

/// What input 0 was in each iteration, joined along axis 0. Input 1 is the LoopEnd.
struct Collected : BetweenStages {
  static constexpr std::string_view kName = "Collected";
  static void infer(Inference& in);
};

/// Input 0, as it is after input 1, a LoopStart or a LoopEnd.
struct After {
  static constexpr std::string_view kName = "After";
  static void infer(Inference& in) { in.set_shape(in.shape(0)); }
  static Operand prepare(Call& call);
};

}  // namespace tilecast

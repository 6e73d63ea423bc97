// Operators that read or write at indices. An index may count from the end unless `wraps` is off,
// and one out of range is an error.
#pragma once

#include "kernels/indexing.h"
#include "ops/op.h"

namespace tilecast {

/// Inputs: data, indices. The axes of the indices take the place of `axis`.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int64_t axis = 0;
  bool wraps = true;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("wraps", wraps);
  }
  static bool moves(int input) { return input == 0; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: data, and indices along `axis` in the shape of the result.
struct GatherElements {
  static constexpr std::string_view kName = "GatherElements";
  int64_t axis = 0;
  bool wraps = true;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("wraps", wraps);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: data, and indices whose last axis picks from the axes after the first `batch_axes`.
struct GatherND {
  static constexpr std::string_view kName = "GatherND";
  int64_t batch_axes = 0;
  bool wraps = true;

  void attributes(Attributes& visit) {
    visit("batch_axes", batch_axes);
    visit("wraps", wraps);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: data, and indices into its elements in row-major order.
struct Take {
  static constexpr std::string_view kName = "Take";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// Inputs: data, indices as for GatherElements, and the updates to put there in a copy.
struct ScatterElements {
  static constexpr std::string_view kName = "ScatterElements";
  int64_t axis = 0;
  Update update = Update::replace;
  bool wraps = true;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("update", update, Update::min);
    visit("wraps", wraps);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  /// Updates the data itself, once every index has been checked.
  Operand prepare_in_place(Call& call) const;
};

/// Inputs: data, indices as for GatherND, and the updates to put there in a copy.
struct ScatterND {
  static constexpr std::string_view kName = "ScatterND";
  Update update = Update::replace;

  void attributes(Attributes& visit) { visit("update", update, Update::min); }
  static void infer(Inference& in);
  Operand prepare(Call& call) const;
  Operand prepare_in_place(Call& call) const;
};

/// A scatter into the data itself. Graphs never write to an input, so this is for eager calls
/// alone.
template <class Scatter>
struct InData : Scatter {
  static constexpr std::string_view kName = "ScatterInPlace";
  Operand prepare(Call& call) const { return Scatter::prepare_in_place(call); }
};

}  // namespace tilecast

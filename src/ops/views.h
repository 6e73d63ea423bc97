// Operators that only change a layout, and those that read one.
#pragma once

#include <algorithm>

#include "layout/axes.h"
#include "ops/op.h"

namespace tilecast {

/// Input 0 is the data, and the values of the others say how to view it.
struct ViewOfFirstInput {
  static bool reads_value(int input) { return input > 0; }
  static bool moves(int input) { return input == 0; }
};

/// The one wish that passes through a change of rank.
inline Dims row_major_if(const Dims& order, int rank) {
  return !order.empty() && std::ranges::is_sorted(order) ? iota(rank) : Dims{};
}

/// Keeps the row-major order of the elements. It copies only where strides cannot express that.
struct Reshaping : ViewOfFirstInput {
  static Operand prepare(Call& call);
  static Dims wish(int /*input*/, int rank, const Dims& order) { return row_major_if(order, rank); }
};

/// Inputs: data, shape. One size may be -1, for what is left.
struct Reshape : Reshaping {
  static constexpr std::string_view kName = "Reshape";
  bool zero_copies = false;  ///< Whether a size of 0 stands for the input's size on that axis.

  void attributes(Attributes& visit) { visit("zero_copies", zero_copies); }
  void infer(Inference& in) const;
};

/// To two axes, split before `axis`.
struct Flatten : Reshaping {
  static constexpr std::string_view kName = "Flatten";
  int64_t axis = 1;

  void attributes(Attributes& visit) { visit("axis", axis); }
  void infer(Inference& in) const;
};

/// Inputs: data, and the axes unless all of size 1 are meant.
struct Squeeze : Reshaping {
  static constexpr std::string_view kName = "Squeeze";
  static void infer(Inference& in);
};

/// Inputs: data, axes of the result.
struct Unsqueeze : Reshaping {
  static constexpr std::string_view kName = "Unsqueeze";
  static void infer(Inference& in);
};

struct Transpose : ViewOfFirstInput {
  static constexpr std::string_view kName = "Transpose";
  Dims axes;  ///< Empty reverses them.

  /// The permutation of `rank` axes, checked.
  Dims permutation(int rank) const;

  void attributes(Attributes& visit) { visit("axes", axes); }
  void infer(Inference& in) const { in.set_shape(pick(in.shape(0), permutation(in.rank(0)))); }
  Operand prepare(Call& call) const;
  Dims wish(int /*input*/, int rank, const Dims& order) const {
    return order.size() == rank ? pick(permutation(rank), order) : Dims{};
  }
};

/// Inputs: data, starts, ends, and optionally axes and steps. Bounds are clamped.
struct Slice : ViewOfFirstInput {
  static constexpr std::string_view kName = "Slice";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// Piece `index` of `pieces` along `axis`. Inputs: data, and the sizes unless they are equal, with
/// the last taking what is left.
struct Split : ViewOfFirstInput {
  static constexpr std::string_view kName = "Split";
  int64_t axis = 0;
  int64_t index = 0;
  int64_t pieces = 1;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("index", index);
    visit("pieces", pieces);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: data, and a shape to broadcast it against.
struct Expand : ViewOfFirstInput {
  static constexpr std::string_view kName = "Expand";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
  static Dims wish(int /*input*/, int rank, const Dims& order) { return row_major_if(order, rank); }
};

/// The sizes of the axes from `start` up to `end`, which are clamped; or their product.
struct ShapeOf {
  static constexpr std::string_view kName = "Shape";
  int64_t start = 0;
  int64_t end = kMaxRank;
  bool multiplies = false;

  void attributes(Attributes& visit) {
    visit("start", start);
    visit("end", end);
    visit("multiplies", multiplies);
  }
  void infer(Inference& in) const;
  static Operand prepare(Call& call);
};

/// The elements of an input as a shape.
Shape shape_from(const Inference& in, int input);

}  // namespace tilecast

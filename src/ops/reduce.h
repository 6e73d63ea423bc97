// Operators that combine the elements along axes.
#pragma once

#include "kernels/reduce.h"
#include "kernels/scan.h"
#include "ops/op.h"

namespace tilecast {

/// Inputs: data, and the axes unless all are meant. NaN propagates.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  Reduction reduction = Reduction::sum;
  bool keeps_axes = false;
  bool averages = false;        ///< Whether to divide by the number of elements.
  bool empty_means_all = true;  ///< For a list of no axes, which otherwise reduces nothing.
  bool joins = false;           ///< While compiling: whether it may become part of a Fold.

  /// The axes that it reduces, counted from the front.
  Dims axes(const Inference& in) const;
  /// The result in `dtype`, from the `total` of so many elements in its compute type.
  Expr finished(Expr total, DType dtype, int64_t elements) const;

  void attributes(Attributes& visit) {
    visit("reduction", reduction, Reduction::min);
    visit("keeps_axes", keeps_axes);
    visit("averages", averages);
    visit("empty_means_all", empty_means_all);
  }
  static bool reads_value(int input) { return input == 1; }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Converts the elements as it reads them. It is for eager calls alone.
struct ReduceAs : Reduce {
  static constexpr std::string_view kName = "ReduceAs";
  DType dtype;

  void infer(Inference& in) const {
    in.set_dtype(dtype);
    Reduce::infer(in);
  }
};

/// The position of the largest or smallest element along `axis`.
struct ArgExtreme {
  static constexpr std::string_view kName = "ArgExtreme";
  int64_t axis = 0;
  bool largest = true;
  bool keeps_axis = false;
  bool last_of_equals = false;

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("largest", largest);
    visit("keeps_axis", keeps_axis);
    visit("last_of_equals", last_of_equals);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
};

/// Inputs: data, axis.
struct CumSum {
  static constexpr std::string_view kName = "CumSum";
  bool exclusive = false;
  bool reverse = false;
  Running running = Running::sum;

  void attributes(Attributes& visit) {
    visit("exclusive", exclusive);
    visit("reverse", reverse);
    visit("running", running, Running::log_sum_exp);
  }
  static bool reads_value(int input) { return input == 1; }
  static void infer(Inference& in);
  Operand prepare(Call& call) const;
};

}  // namespace tilecast

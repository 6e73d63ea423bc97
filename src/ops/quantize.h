// Block-scaled int16 for the operands of a fast product.
#pragma once

#include "kernels/quantize.h"
#include "ops/op.h"

namespace tilecast {

class Schedule;
struct Product;

/// Turns `axis` into the words that kernels/quantize.h describes, which only MatMul and Conv can
/// read. Inputs: the data, a factor for each value on the axis, and the positions of the values
/// that also go into the row as they are.
struct Quantize {
  static constexpr std::string_view kName = "Quantize";
  int64_t axis = -1;
  int64_t largest = kLargestStep;  ///< Of the steps.

  void attributes(Attributes& visit) {
    visit("axis", axis);
    visit("largest", largest);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  Dims wish(int input, int rank, const Dims& order) const;
};

/// Has the product quantise its own rows, a band at a time, in place of the schedule's last step,
/// if that does nothing else and is not needed otherwise.
void absorb_quantizing(Schedule& schedule, Product& product, std::vector<Operand>& operands);

/// Throws unless a product of `depth` words can have `int16_depth` of them in blocks.
void check_int16_depth(int64_t int16_depth, Dim depth);

}  // namespace tilecast

// The same bits as another dtype, as a view.
#pragma once

#include "ops/schedule.h"

namespace tilecast {

struct BitCast {
  static constexpr std::string_view kName = "BitCast";
  DType dtype = DType::uint8;

  void attributes(Attributes& visit) { visit("dtype", dtype, kDTypes.back().dtype); }
  void infer(Inference& in) const {
    check(dtype != DType::boolean, "the result must be a number");
    in.set_dtype(dtype);
    check(size_of(dtype) == size_of(in.dtype(0)), "{} and {} differ in size", in.dtype(0), dtype);
    in.set_shape(in.shape(0));
  }
  Operand prepare(Call& call) const { return {dtype, call[0].layout, call[0].buffer}; }
};

}  // namespace tilecast

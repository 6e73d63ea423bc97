// ONNX's linear quantisation: between floats and whole steps of a scale.
#pragma once

#include "ops/op.h"

namespace tilecast {

/// Inputs: values, a scale and a zero point, which broadcast against each other. Both are
/// elementwise, and stand apart so that rewrites can tell which products are really of integers.
struct LinearScaling {
  static int whole_axes(const Inference& /*in*/, int /*input*/) { return 0; }
  static Dims wish(int /*input*/, int rank, const Dims& order) {
    return order.size() == rank ? order : Dims{};
  }
};

/// The values and the scale have one dtype. The result has that of the zero point.
struct QuantizeLinear : LinearScaling {
  static constexpr std::string_view kName = "QuantizeLinear";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// The values and the zero point have one dtype. The result has that of the scale. A graph does not
/// fold it, so that its constant values can still be seen as integers.
struct DequantizeLinear : LinearScaling {
  static constexpr std::string_view kName = "DequantizeLinear";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// The scale and the zero point that map all of a float32 input, and 0, onto uint8: two floats.
struct ByteRange {
  static constexpr std::string_view kName = "ByteRange";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

}  // namespace tilecast

// Element expressions as eager calls. They read through deferred copies, and write to any strides.
#pragma once

#include <initializer_list>

#include "ops/eager.h"

namespace tilecast {

/// An expression of the inputs, which broadcast against each other and into `out`.
struct EagerMap {
  std::string_view name;  ///< As in EagerCall.
  int64_t key;            ///< All else that the formula reads, but for the inputs' dtypes.
  std::span<const Tensor* const> inputs;
  const Tensor& out;  ///< Takes the result in its own dtype. Undefined for new memory.
  bool in_place = true;
  std::string_view copy_cause;  ///< A literal, if all it does is to copy for layout alone.

  Tensor run(FunctionRef<Expr(std::span<const Expr>)> formula) const;
};

/// Copies `source` into `out`, which has its dtype and new memory. Profiles show `cause`, a
/// literal.
Tensor copy_for_layout(const Tensor& source, const Tensor& out, std::string_view cause);

enum class Promotion : std::uint8_t {
  common,      ///< The operands meet in their result_type.
  floating,    ///< The same, but integers and bools meet in float32.
  comparison,  ///< The same as `common`, but a scalar may lie outside that dtype's range.
  logical,     ///< Each operand becomes bool.
  selection,   ///< The first operand is a condition, and the others meet.
};

struct ElementFunction {
  std::string_view name;  ///< A literal, and different for each formula.
  Promotion promotion;
  Expr (*formula)(std::span<const Expr> operands);

  /// Takes up to three operands.
  Tensor operator()(std::initializer_list<TensorOrScalar> operands, const Tensor& out) const;
};

}  // namespace tilecast

// The dtype in which operands meet.
#include "tensor/promotion.h"

#include <array>

#include "base/check.h"

namespace tilecast {

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (kind_rank(a) != kind_rank(b)) return kind_rank(a) > kind_rank(b) ? a : b;
  if (is_floating(a) && size_of(a) == size_of(b)) return DType::float32;
  if (info(a).kind == info(b).kind) return size_of(a) > size_of(b) ? a : b;
  const auto [with_sign, without] = info(a).kind == 'i' ? std::pair(a, b) : std::pair(b, a);
  for (const DTypeInfo& type : kDTypes) {
    if (type.kind == 'i' && type.size >= size_of(with_sign) && type.size > size_of(without)) {
      return type.dtype;
    }
  }
  fail(ErrorKind::value, "no dtype holds both {} and {}; convert one of them", a, b);
}

DType default_dtype(Scalar value) {
  return value.dtype() == DType::float64 ? DType::float32 : value.dtype();
}

DType result_type(std::span<const TensorOrScalar> operands) {
  // Of the tensors with axes, of those without, and of the scalars.
  std::array<std::optional<DType>, 3> tiers;
  for (const TensorOrScalar& operand : operands) {
    const Tensor* tensor = operand.tensor();
    std::optional<DType>& tier = tiers[tensor == nullptr ? 2 : tensor->dim() == 0 ? 1 : 0];
    const DType dtype = tensor != nullptr ? tensor->dtype() : default_dtype(operand.scalar());
    tier = tier ? promote_types(*tier, dtype) : dtype;
  }
  std::optional<DType> result;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && (!result || kind_rank(*tier) > kind_rank(*result))) result = tier;
  }
  check(result.has_value(), "there must be at least one operand");
  return *result;
}

void check_storable(DType result, DType out) {
  check(kind_rank(result) <= kind_rank(out), "the result is {}, which cannot be stored in {}",
        result, out);
}

}  // namespace tilecast

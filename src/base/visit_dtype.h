// From a run-time dtype or element size to a C++ type.
#pragma once

#include <tilecast/dtype.h>

#include <cstdint>

#include "base/half.h"

namespace tilecast {

/// A stored bool. Any non-zero byte is true, which C++'s bool does not allow.
struct Bool {
  std::uint8_t byte;

  Bool() = default;
  explicit Bool(std::int32_t value) : byte(value != 0 ? 1 : 0) {}
  explicit operator std::int32_t() const { return byte != 0 ? 1 : 0; }
};

// clang-format off
/// The type that arithmetic on stored T is done in.
template <class T> struct ComputeAs { using type = std::int32_t; };
template <> struct ComputeAs<std::uint32_t> { using type = std::int64_t; };
template <> struct ComputeAs<std::int64_t> { using type = std::int64_t; };
template <> struct ComputeAs<std::uint64_t> { using type = std::uint64_t; };
template <> struct ComputeAs<Float16> { using type = float; };
template <> struct ComputeAs<BFloat16> { using type = float; };
template <> struct ComputeAs<float> { using type = float; };
template <> struct ComputeAs<double> { using type = double; };
template <class T> using Compute = typename ComputeAs<T>::type;

/// Calls `visit.operator()<T>()` with the type that `dtype` is stored as.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::boolean: return visit.template operator()<Bool>();
    case DType::int8: return visit.template operator()<std::int8_t>();
    case DType::int16: return visit.template operator()<std::int16_t>();
    case DType::int32: return visit.template operator()<std::int32_t>();
    case DType::int64: return visit.template operator()<std::int64_t>();
    case DType::uint8: return visit.template operator()<std::uint8_t>();
    case DType::uint16: return visit.template operator()<std::uint16_t>();
    case DType::uint32: return visit.template operator()<std::uint32_t>();
    case DType::uint64: return visit.template operator()<std::uint64_t>();
    case DType::float16: return visit.template operator()<Float16>();
    case DType::bfloat16: return visit.template operator()<BFloat16>();
    case DType::float32: return visit.template operator()<float>();
    case DType::float64: break;
  }
  return visit.template operator()<double>();
}

/// Calls `visit.operator()<T>()` with the unsigned type of `bytes` bytes, for moving data.
template <class Visitor>
decltype(auto) visit_size(std::int64_t bytes, Visitor&& visit) {
  switch (bytes) {
    case 1: return visit.template operator()<std::uint8_t>();
    case 2: return visit.template operator()<std::uint16_t>();
    case 4: return visit.template operator()<std::uint32_t>();
    default: return visit.template operator()<std::uint64_t>();
  }
}
// clang-format on

/// Calls `visit.operator()<T>()` with the type that `dtype` is computed in.
template <class Visitor>
decltype(auto) visit_compute_type(DType dtype, Visitor&& visit) {
  return visit_dtype(dtype, [&]<class T>() { return visit.template operator()<Compute<T>>(); });
}

inline DType compute_dtype(DType dtype) {
  return visit_compute_type(dtype, []<class T>() { return dtype_of<T>(); });
}

}  // namespace tilecast

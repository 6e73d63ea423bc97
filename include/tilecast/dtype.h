// Element types.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace tilecast {

/// The numbers are stored in files: new types go at the end.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  char kind;  ///< NumPy's letter: 'b', 'i', 'u' or 'f'.
  int size;   ///< Bytes.
};

inline constexpr std::array<DTypeInfo, 13> kDTypes{{
    {DType::boolean, "bool", 'b', 1},
    {DType::int8, "int8", 'i', 1},
    {DType::int16, "int16", 'i', 2},
    {DType::int32, "int32", 'i', 4},
    {DType::int64, "int64", 'i', 8},
    {DType::uint8, "uint8", 'u', 1},
    {DType::uint16, "uint16", 'u', 2},
    {DType::uint32, "uint32", 'u', 4},
    {DType::uint64, "uint64", 'u', 8},
    {DType::float16, "float16", 'f', 2},
    {DType::bfloat16, "bfloat16", 'f', 2},
    {DType::float32, "float32", 'f', 4},
    {DType::float64, "float64", 'f', 8},
}};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }
constexpr std::int64_t size_of(DType dtype) { return info(dtype).size; }
constexpr bool is_floating(DType dtype) { return info(dtype).kind == 'f'; }
constexpr bool is_integer(DType dtype) {
  return info(dtype).kind == 'i' || info(dtype).kind == 'u';
}
inline std::string to_string(DType dtype) { return std::string(info(dtype).name); }

/// The dtype of a built-in arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T>
consteval DType dtype_of() {
  const char kind = std::same_as<std::remove_cv_t<T>, bool> ? 'b'
                    : std::is_floating_point_v<T>           ? 'f'
                    : std::is_signed_v<T>                   ? 'i'
                                                            : 'u';
  std::size_t i = 0;
  while (kDTypes.at(i).kind != kind || kDTypes.at(i).size != sizeof(T)) ++i;
  return kDTypes.at(i).dtype;
}

}  // namespace tilecast

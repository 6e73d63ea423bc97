// Scalar: one number, as it is written beside a tensor.
#pragma once

#include <tilecast/dtype.h>

#include <bit>
#include <cstdint>
#include <string>

namespace tilecast {

class Scalar {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      dtype_ = DType::float64;
      bits_ = std::bit_cast<std::int64_t>(static_cast<double>(value));
    } else {
      bits_ = static_cast<std::int64_t>(value);
      if (std::is_unsigned_v<T> && bits_ < 0) dtype_ = DType::uint64;
      if (std::same_as<T, bool>) dtype_ = DType::boolean;
    }
  }

  /// bool, int64 or float64; or uint64 for what is beyond int64.
  DType dtype() const { return dtype_; }

  /// Converts as static_cast does.
  template <class T>
  T as() const {
    if (dtype_ == DType::float64) return static_cast<T>(std::bit_cast<double>(bits_));
    if (dtype_ == DType::uint64) return static_cast<T>(static_cast<std::uint64_t>(bits_));
    return static_cast<T>(bits_);
  }

 private:
  std::int64_t bits_;
  DType dtype_ = DType::int64;
};

std::string to_string(Scalar value);

}  // namespace tilecast

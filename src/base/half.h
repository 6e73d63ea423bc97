// Conversions between float32 and the two 16-bit float formats, free of branches so that loops
// over them vectorise.
#pragma once

#include <bit>
#include <cstdint>

namespace tilecast {

struct Float16 {
  std::uint16_t bits;

  Float16() = default;

  /// Rounds to nearest even.
  explicit Float16(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7fffffffU;
    // Adding 0.5 leaves a multiple of 2^-24, the subnormal step, in the low bits.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((all >> 13) & 1)) >> 13;
    const std::uint32_t finite = magnitude < 0x38800000U ? subnormal : normal;
    const std::uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    bits = static_cast<std::uint16_t>((magnitude < 0x47800000U ? finite : special) |
                                      ((all >> 16) & 0x8000U));
  }

  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const std::uint32_t rebiased =
        (magnitude << 13) + (magnitude < 0x7c00U ? 0x38000000U : 0x70000000U);
    return std::bit_cast<float>((magnitude < 0x400U ? subnormal : rebiased) |
                                ((bits & 0x8000U) << 16));
  }
};

struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  /// Rounds to nearest even.
  explicit BFloat16(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = all + 0x7fffU + ((all >> 16) & 1);
    const bool nan = (all & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>((nan ? all | 0x400000U : rounded) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace tilecast

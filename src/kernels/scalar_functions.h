// The element functions for one value of any compute type. Integers wrap around.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <numbers>
#include <type_traits>

#include "base/check.h"

namespace tilecast::scalar {

/// The value in a type where overflow is defined.
template <class T>
auto wrapping(T x) {
  if constexpr (std::integral<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

// clang-format off
template <class T> T add(T a, T b) { return static_cast<T>(wrapping(a) + wrapping(b)); }
template <class T> T sub(T a, T b) { return static_cast<T>(wrapping(a) - wrapping(b)); }
template <class T> T mul(T a, T b) { return static_cast<T>(wrapping(a) * wrapping(b)); }
template <class T> T neg(T x) { return static_cast<T>(-wrapping(x)); }
// NaN in either operand gives NaN.
template <class T> T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T max(T a, T b) { return a > b || a != a ? a : b; }
// clang-format on

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
T abs(T x) {
  if constexpr (std::floating_point<T>) return std::abs(x);
  return is_negative(x) ? neg(x) : x;
}

template <class T>
T div(T a, T b) {
  if constexpr (std::integral<T>) {
    check(b != 0, "integer division by zero");
    if (std::is_signed_v<T> && b == T(-1)) return neg(a);
  }
  return a / b;
}

template <class T>
T fmod(T a, T b) {
  if constexpr (std::floating_point<T>) return std::fmod(a, b);
  return sub(a, mul(div(a, b), b));
}

template <class T>
T mod(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return is_negative(b) ? neg(T{0}) : T{0};
  return is_negative(rest) != is_negative(b) ? rest + b : rest;
}

template <class T>
T pow(T base, T exponent) {
  if constexpr (std::floating_point<T>) {
    return std::pow(base, exponent);
  } else {
    if (is_negative(exponent) && abs(base) != 1) return div(T{1}, base == 0 ? base : T{2});
    T result = 1;
    for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
      if ((bits & 1) != 0) result = mul(result, base);
    }
    return result;
  }
}

inline double sigmoid(double x) {
  const double decay = std::exp(-std::abs(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}

inline double silu(double x) { return x * sigmoid(x); }

inline double gelu(double x) { return x * (0.5 * std::erfc(-x / std::numbers::sqrt2)); }

/// A float that no integer of type To is near, NaN included, becomes the lowest signed integer.
template <class To, class From>
To convert(From x) {
  if constexpr (std::floating_point<From> && std::integral<To>) {
    using Signed = std::make_signed_t<To>;
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<Signed>::min());
    if (std::is_unsigned_v<To> && x >= -kLowest && x < -2 * kLowest) return static_cast<To>(x);
    return static_cast<To>(static_cast<Signed>(std::abs(x) < -kLowest ? x : kLowest));
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

}  // namespace tilecast::scalar

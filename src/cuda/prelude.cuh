// What every generated kernel starts with, after it has defined
//   I          the type of sizes and offsets
//   kThreads   those of a block
//   kAligned   whether whole packs start on a multiple of their size
#include "primitives.cuh"

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

#define __builtin_inff() __int_as_float(0x7f800000)
#define __builtin_nanf(text) __int_as_float(0x7fc00000)
#define TC_INFINITY __builtin_inff()

inline float from_bfloat(uint16 bits) { return __int_as_float(int(uint32(bits) << 16)); }

// x / n, given the numbers that Source::unravel finds for n.
inline int32 quotient(int32 x, int32 /*n*/, int32 magic, int32 shift) {
  return int32((__umulhi(x, magic) + x) >> shift);
}
inline int64 quotient(int64 x, int64 n, int64 /*magic*/, int64 /*shift*/) { return x / n; }

// Neighbouring elements that one thread takes. They move in one instruction if they are `kWhole`.
template <class T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T of[kSize];
};

template <int kSize, bool kWhole, class T>
Pack<T, kSize> load(const T* from, I stride) {
  if constexpr (kWhole && kAligned) {
    return *reinterpret_cast<const Pack<T, kSize>*>(from);
  } else {
    Pack<T, kSize> pack;
#pragma unroll
    for (int i = 0; i < kSize; ++i) pack.of[i] = from[i * stride];
    return pack;
  }
}

template <int kSize, bool kWhole, class T>
void store(T* to, I stride, const Pack<T, kSize>& pack) {
  if constexpr (kWhole && kAligned) {
    *reinterpret_cast<Pack<T, kSize>*>(to) = pack;
  } else {
#pragma unroll
    for (int i = 0; i < kSize; ++i) to[i * stride] = pack.of[i];
  }
}

// Gives each of `kCount` threads, which are `kStride` apart, `op` over all their values.
template <int kCount, int kStride, class T, class Op>
T combine(T x, Op op) {
  constexpr int kSpan = kCount * kStride;
  constexpr int kStep = kStride < 32 ? 32 : kStride;
#pragma unroll
  for (int d = kStride; d < 32 && d < kSpan; d *= 2) x = op(x, __shfl_xor_sync(~0U, x, d));
  if constexpr (kSpan > kStep) {
    __shared__ T all[kThreads];
    all[threadIdx.x] = x;
    __syncthreads();
    const int first = threadIdx.x / kSpan * kSpan + threadIdx.x % kStep;
    x = all[first];
#pragma unroll
    for (int i = kStep; i < kSpan; i += kStep) x = op(x, all[first + i]);
    __syncthreads();
  }
  return x;
}

// As in base/accelerator.h. The first thread to meet a fault describes it.
struct Fault {
  enum Kind { none, bad_index, division_by_zero };
  int kind, axis;
  int64 index, size;

  void raise(Kind what, int64 its_index = 0, int64 its_size = 0, int64 its_axis = 0) {
    if (atomicCAS(&kind, none, what) != none) return;
    index = its_index;
    size = its_size;
    axis = int(its_axis);
  }
};

// The position that `index` stands for, or -1 after a fault.
inline I position(int64 index, int64 size, bool wraps, int64 axis, Fault* fault) {
  const int64 at = wraps && index < 0 ? index + size : index;
  if (0 <= at && at < size) return I(at);
  fault->raise(Fault::bad_index, index, size, axis);
  return -1;
}

namespace element {

using F = float;
#define TC_INLINE inline

inline F splat(float x) { return x; }
inline F fma(F a, F b, F c) { return fmaf(a, b, c); }
inline F select(bool condition, F a, F b) { return condition ? a : b; }
inline F abs(F x) { return fabsf(x); }
inline F copy_sign(F size, F sign) { return copysignf(size, sign); }
// The sum has n + 127 in its low bits.
inline F pow2(F n) { return __int_as_float(int(uint32(__float_as_int(n + 12583039.0F)) << 23)); }

struct Split {
  F exponent, mantissa;
};
inline Split split(F x, float offset) {
  const int exponent = int(uint32(__float_as_int(x)) - uint32(__float_as_int(offset))) >> 23;
  return {F(exponent), __int_as_float(int(uint32(__float_as_int(x)) - (uint32(exponent) << 23)))};
}

#include "element_functions-inl.h"

}  // namespace element

// The functions of the expression IR for each compute type, with the results that
// kernels/scalar_functions.h gives.
namespace fn {

// clang-format off
inline uint32 wrapping(int32 x) { return x; }
inline uint64 wrapping(int64 x) { return x; }
template <class T> T wrapping(T x) { return x; }
template <class T> constexpr bool kIsFloat = T(0.5) != T(0);
template <class T> constexpr bool kIsSigned = T(-1) < T(0);
template <class T> bool is_negative(T x) { if constexpr (kIsSigned<T>) return x < 0; else return false; }

template <class T> T select(int condition, T a, T b) { return condition != 0 ? a : b; }
template <class T> T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> T sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> T mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> T neg(T x) { return T(-wrapping(x)); }
template <class T> T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> int equal(T a, T b) { return a == b; }
template <class T> int less(T a, T b) { return a < b; }
template <class T> int less_equal(T a, T b) { return a <= b; }
template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }
template <class T> T shift_left(T x, T by) { return T(wrapping(x) << (by & (8 * sizeof x - 1))); }
template <class T> T shift_right(T x, T by) { return x >> (by & (8 * sizeof x - 1)); }
template <class T> T abs(T x) { return is_negative(x) ? neg(x) : x; }

#define TC_UNARY(name, of_float, of_double) \
  inline float name(float x) { return of_float; } \
  inline double name(double x) { return of_double; }
TC_UNARY(abs, fabsf(x), ::fabs(x))
TC_UNARY(floor, floorf(x), ::floor(x))
TC_UNARY(ceil, ceilf(x), ::ceil(x))
TC_UNARY(round, rintf(x), ::rint(x))
TC_UNARY(sqrt, sqrtf(x), ::sqrt(x))
TC_UNARY(exp, element::exp(x), ::exp(x))
TC_UNARY(log, element::log(x), ::log(x))
TC_UNARY(log1p, element::log1p(x), ::log1p(x))
TC_UNARY(sin, abs(x) > 0x1p20F ? float(::sin(double(x))) : element::sin(x), ::sin(x))
TC_UNARY(cos, abs(x) > 0x1p20F ? float(::cos(double(x))) : element::cos(x), ::cos(x))
TC_UNARY(atan, element::atan(x), ::atan(x))
TC_UNARY(tanh, element::tanh(x), ::tanh(x))
TC_UNARY(erf, element::erf(x), ::erf(x))
TC_UNARY(sigmoid, element::sigmoid(x), (x < 0 ? exp(-abs(x)) : 1) / (1 + exp(-abs(x))))
TC_UNARY(silu, element::silu(x), x * sigmoid(x))
TC_UNARY(gelu, element::gelu(x), x * (0.5 * ::erfc(-x / 1.4142135623730951)))

inline float fmod(float a, float b, Fault*) { return fmodf(a, b); }
inline double fmod(double a, double b, Fault*) { return ::fmod(a, b); }
inline float pow(float a, float b, Fault*) { return float(::pow(double(a), double(b))); }
inline double pow(double a, double b, Fault*) { return ::pow(a, b); }
// clang-format on

template <class T>
T div(T a, T b, Fault* fault) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return fault->raise(Fault::division_by_zero), 0;
    if (kIsSigned<T> && b == T(-1)) return neg(a);
  }
  return a / b;
}

template <class T>
T fmod(T a, T b, Fault* fault) {
  return sub(a, mul(div(a, b, fault), b));
}

template <class T>
T mod(T a, T b, Fault* fault) {
  const T rest = fmod(a, b, fault);
  if (rest == 0) return is_negative(b) ? neg(T(0)) : T(0);
  return is_negative(rest) != is_negative(b) ? rest + b : rest;
}

template <class T>
T pow(T base, T exponent, Fault* fault) {
  if (is_negative(exponent) && abs(base) != 1) return div(T(1), base == 0 ? base : T(2), fault);
  T result = 1;
  for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
    if ((bits & 1) != 0) result = mul(result, base);
  }
  return result;
}

inline double log_sum_exp(double a, double b) {
  const double top = max(a, b);
  return top - top == 0 ? top + log1p(exp(-abs(a - b))) : top;
}

template <class To, class From>
To convert(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    constexpr From kLimit = sizeof(To) == 4 ? 0x1p31 : 0x1p63;
    if (!kIsSigned<To> && x >= kLimit && x < 2 * kLimit) return To(x);
    const From inside = abs(x) < kLimit ? x : -kLimit;
    return sizeof(To) == 4 ? To(int32(inside)) : To(int64(inside));
  } else {
    return To(x);
  }
}

}  // namespace fn

// What every jitted kernel starts with: the element functions' primitives on the compiler's own
// vectors, and the loops over a tile. It includes nothing. kLanes is defined before it. It ends
// inside a struct, which the element functions then join.

#define TC_ALWAYS __attribute__((always_inline))
#define TC_INLINE static inline TC_ALWAYS

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class T, int kSize>
struct VectorOf {
  typedef T type __attribute__((vector_size(kSize * sizeof(T))));
};
template <class T, int kSize = kLanes>
using V = typename VectorOf<T, kSize>::type;
using F = V<f32>;
using I = V<i32>;

template <class T>
TC_INLINE V<T> all(T x) {
  return x - V<T>{};
}
template <class T>
TC_INLINE T from_bits(u64 bits) {
  T x;
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}
template <class T, class From>
TC_INLINE V<T> to(From x) {
  // GCC takes bytes to 32 bits one by one, but each doubling by vectors.
  if constexpr (sizeof x == kLanes && sizeof(T) == 4) {
    return __builtin_convertvector(__builtin_convertvector(x, V<i16>), V<T>);
  } else {
    return __builtin_convertvector(x, V<T>);
  }
}

/// A few vectors that go through each operation together, so that their chains overlap.
template <class T, int kSize>
struct Many {
  T of[kSize];
};
template <class First, class... T>
TC_INLINE Many<First, 1 + sizeof...(T)> many(First first, T... rest) {
  return {{first, rest...}};
}
template <int... K>
struct Places {};
using One = Places<0>;
using Four = Places<0, 1, 2, 3>;

TC_INLINE F splat(float x) { return all(x); }
TC_INLINE F abs(F x) { return (F)((I)x & 0x7fffffff); }
TC_INLINE V<f64> abs(V<f64> x) { return (V<f64>)((V<i64>)x & 0x7fffffffffffffffLL); }
TC_INLINE F copy_sign(F size, F sign) { return (F)((I)abs(size) | ((I)sign ^ (I)abs(sign))); }
TC_INLINE F exponent_of(F x, float offset) { return to<f32>(((I)x - (I)splat(offset)) >> 23); }
TC_INLINE F mantissa_of(F x, float offset) {
  return (F)((I)x - (((I)x - (I)splat(offset)) & -0x800000));
}

// From 2^23 on, a float32 has no bits for a fraction.
TC_INLINE F round(F x) { return abs(x) < 0x1p23F ? copy_sign(abs(x) + 0x1p23F - 0x1p23F, x) : x; }
TC_INLINE F floor(F x) { return round(x) > x ? round(x) - 1.0F : round(x); }
TC_INLINE F ceil(F x) { return -floor(-x); }

TC_INLINE V<u16> to_bfloat(F x) {
  const V<u32> bits = (V<u32>)x;
  return to<u16>((x != x ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

#if defined(__clang__)
#define TC_SOURCE "v"  // Given the choice, Clang always goes through memory.
#else
#define TC_SOURCE "vm"
#endif

// NaN in `x` passes through both bounds.
#if defined(__AVX__)
TC_INLINE F at_least(F x, F low) {
  asm("vmaxps %2, %1, %0" : "=v"(x) : "v"(low), "v"(x));
  return x;
}
TC_INLINE F at_most(F x, F high) {
  asm("vminps %2, %1, %0" : "=v"(x) : "v"(high), "v"(x));
  return x;
}
#else
TC_INLINE F at_least(F x, F low) { return x < low ? low : x; }
TC_INLINE F at_most(F x, F high) { return x > high ? high : x; }
#endif

#if defined(__FMA__)
TC_INLINE F fma(F a, F b, F c) {
  asm("vfmadd213ps %2, %1, %0" : "+v"(a) : "v"(b), TC_SOURCE(c));
  return a;
}
TC_INLINE F add_product(F sum, F a, F b) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
TC_INLINE F sqrt(F x) {
  asm("vsqrtps %0, %0" : "+v"(x));
  return x;
}
#elif defined(__aarch64__)
TC_INLINE F add_product(F sum, F a, F b) {
  asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}
TC_INLINE F fma(F a, F b, F c) { return add_product(c, a, b); }
TC_INLINE F sqrt(F x) {
  asm("fsqrt %0.4s, %0.4s" : "+w"(x));
  return x;
}
#else
TC_INLINE F fma(F a, F b, F c) { return a * b + c; }
TC_INLINE F add_product(F sum, F a, F b) { return a * b + sum; }
TC_INLINE F sqrt(F x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}
#endif

#if defined(__F16C__)
TC_INLINE F from_half(V<u16> x) {
  F wide;
  asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
  return wide;
}
TC_INLINE V<u16> to_half(F x) {
  V<u16> narrow;
  asm("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
  return narrow;
}
#endif

// Truth values are i32 0 and 1.
template <class Mask>
TC_INLINE I truth(Mask mask) {
  return to<i32>(mask) & 1;
}
template <class T>
TC_INLINE T pick(I condition, T yes, T no) {
  return __builtin_convertvector(condition, decltype(yes < no)) != 0 ? yes : no;
}

// These two mirror StepOperand and StepCall.
struct Operand {
  char* data;
  i64 row_bytes;
  bool uniform;
};
struct StepCall {
  Operand out, in[4];
  i64 rows, columns;
};
using Step = void (*)(const StepCall&);

template <class T>
TC_INLINE V<T> load(const Operand& x, i64 row, i64 at) {
  V<T> values;
  __builtin_memcpy(&values, (const T*)(x.data + row * x.row_bytes) + at, sizeof values);
  return values;
}
template <class T>
TC_INLINE V<T> load_uniform(const Operand& x, i64 row, i64) {
  return all(*(const T*)(x.data + row * x.row_bytes));
}
template <class T>
TC_INLINE void store(const Operand& x, i64 row, i64 at, T values) {
  __builtin_memcpy(x.data + row * x.row_bytes + at * (sizeof values / kLanes), &values,
                   sizeof values);
}

/// A product that its sum has yet to take in.
struct Product {
  F a, b;
};
TC_INLINE F settled(Product x) { return x.a * x.b; }
template <class T>
TC_INLINE T settled(T x) {
  return x;
}

// NaN in either operand gives NaN.
struct Sum {
  TC_INLINE F fold(F a, Product b) { return add_product(a, b.a, b.b); }
  template <class T>
  TC_INLINE T fold(T a, T b) {
    return a + b;
  }
};
struct Multiple {
  template <class T>
  TC_INLINE T fold(T a, T b) {
    return a * b;
  }
};
struct Largest {
  TC_INLINE F fold(F a, F b) { return b != b ? b : at_least(a, b); }
  template <class T>
  TC_INLINE T fold(T a, T b) {
    return b != b ? b : b > a ? b : a;
  }
};
struct Smallest {
  TC_INLINE F fold(F a, F b) { return b != b ? b : at_most(a, b); }
  template <class T>
  TC_INLINE T fold(T a, T b) {
    return b != b ? b : b < a ? b : a;
  }
};

template <class How, class T, int kSize>
TC_INLINE T fold_lanes(V<T, kSize> x) {
  if constexpr (kSize == 2) {
    return How::fold(T(x[0]), T(x[1]));
  } else {
    V<T, kSize / 2> halves[2];
    __builtin_memcpy(halves, &x, sizeof x);
    return fold_lanes<How, T, kSize / 2>(How::fold(halves[0], halves[1]));
  }
}

/// The sines or cosines `y` of `x`. The interpreter's `step` takes angles that are too large.
template <class Bundle>
TC_INLINE Bundle of_any_angle(Bundle x, Bundle y, Step step) {
  I large{};
  _Pragma("GCC unroll 4") for (const F one : x.of) large |= abs(one) > 0x1p15F;
  if (__builtin_expect(fold_lanes<Sum, i32, kLanes>(large) == 0, 1)) return y;
  float values[4 * kLanes] = {};
  __builtin_memcpy(values, &x, sizeof x);
  step({{(char*)values}, {{(char*)values}}, 1, 4 * kLanes});
  __builtin_memcpy(&y, values, sizeof y);
  return y;
}

// The loops take four vectors at a time, and then single ones. The last vector of a ragged row
// overlaps its neighbour. `value(places, row, at)` gives a vector for each place.

#define TC_FOUR(statement) \
  _Pragma("GCC unroll 4") for (int i = 0; i < 4; ++i) statement

TC_INLINE i64 within(i64 at, i64 columns) { return at < columns - kLanes ? at : columns - kLanes; }

template <class Value>
TC_INLINE void map_tile(const Operand out, i64 rows, i64 columns, Value value) {
  for (i64 row = 0; row < rows; ++row) {
    i64 at = 0;
    for (; at + 4 * kLanes <= columns; at += 4 * kLanes) {
      const auto x = value(Four(), row, at);
      TC_FOUR(store(out, row, at + i * kLanes, x.of[i]));
    }
    for (; at < columns; at += kLanes) {
      store(out, row, within(at, columns), value(One(), row, within(at, columns)).of[0]);
    }
  }
}

template <class How, bool kStores, class T, class Value>
TC_INLINE void fold_rows(const Operand out, i64 rows, i64 columns, T* totals, T identity,
                         Value value) {
  I lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  for (i64 row = 0; row < rows; ++row) {
    V<T> chains[4];
    TC_FOUR(chains[i] = all(identity));
    i64 at = 0;
    for (; at + 4 * kLanes <= columns; at += 4 * kLanes) {
      const auto x = value(Four(), row, at);
      if constexpr (kStores) TC_FOUR(store(out, row, at + i * kLanes, x.of[i]));
      TC_FOUR(chains[i] = How::fold(chains[i], x.of[i]));
    }
    V<T> total = How::fold(How::fold(chains[0], chains[1]), How::fold(chains[2], chains[3]));
    for (; at < columns; at += kLanes) {
      const i64 start = within(at, columns);
      const V<T> x = settled(value(One(), row, start).of[0]);
      if constexpr (kStores) store(out, row, start, x);
      total = How::fold(total, pick(lane >= i32(at - start), x, all(identity)));
    }
    totals[row] = fold_lanes<How, T, kLanes>(total);
  }
}

template <class How, bool kStores, class T, class Value>
TC_INLINE void fold_columns(const Operand out, i64 rows, i64 columns, T* totals, T identity,
                            Value value) {
  const Operand line{(char*)totals};
  i64 at = 0;
  for (; at + 4 * kLanes <= columns; at += 4 * kLanes) {
    V<T> chains[4];
    TC_FOUR(chains[i] = all(identity));
    for (i64 row = 0; row < rows; ++row) {
      const auto x = value(Four(), row, at);
      if constexpr (kStores) TC_FOUR(store(out, row, at + i * kLanes, x.of[i]));
      TC_FOUR(chains[i] = How::fold(chains[i], x.of[i]));
    }
    TC_FOUR(store(line, 0, at + i * kLanes, chains[i]));
  }
  for (; at < columns; at += kLanes) {
    const i64 start = within(at, columns);
    V<T> total = all(identity);
    for (i64 row = 0; row < rows; ++row) {
      const auto x = value(One(), row, start).of[0];
      if constexpr (kStores) store(out, row, start, x);
      total = How::fold(total, x);
    }
    store(line, 0, start, total);
  }
}


/// The element functions on one vector for each of K, with their operations interleaved.
template <int... K>
struct Functions {
  struct F {
    jit::F of[sizeof...(K)];

    friend TC_ALWAYS F operator+(F a, F b) { return {{a.of[K] + b.of[K]...}}; }
    friend TC_ALWAYS F operator-(F a, F b) { return {{a.of[K] - b.of[K]...}}; }
    friend TC_ALWAYS F operator*(F a, F b) { return {{a.of[K] * b.of[K]...}}; }
    friend TC_ALWAYS F operator/(F a, F b) { return {{a.of[K] / b.of[K]...}}; }
    friend TC_ALWAYS auto operator<(F a, F b) { return many(a.of[K] < b.of[K]...); }
    friend TC_ALWAYS auto operator>(F a, F b) { return many(a.of[K] > b.of[K]...); }
    friend TC_ALWAYS auto operator==(F a, F b) { return many(a.of[K] == b.of[K]...); }
  };
  struct Parts {
    F exponent, mantissa;
  };

  TC_INLINE F splat(float x) { return {{((void)K, jit::splat(x))...}}; }
  TC_INLINE F fma(F a, F b, F c) { return {{jit::fma(a.of[K], b.of[K], c.of[K])...}}; }
  template <class Mask>
  TC_INLINE F select(Mask mask, F yes, F no) {
    return {{(mask.of[K] ? yes.of[K] : no.of[K])...}};
  }
  TC_INLINE F at_least(F x, F low) { return {{jit::at_least(x.of[K], low.of[K])...}}; }
  TC_INLINE F at_most(F x, F high) { return {{jit::at_most(x.of[K], high.of[K])...}}; }
  TC_INLINE F abs(F x) { return {{jit::abs(x.of[K])...}}; }
  TC_INLINE F copy_sign(F a, F b) { return {{jit::copy_sign(a.of[K], b.of[K])...}}; }
  TC_INLINE F pow2(F n) { return {{(jit::F)((I)(n.of[K] + 12583039.0F) << 23)...}}; }
  TC_INLINE Parts split(F x, float offset) {
    return {{{exponent_of(x.of[K], offset)...}}, {{mantissa_of(x.of[K], offset)...}}};
  }


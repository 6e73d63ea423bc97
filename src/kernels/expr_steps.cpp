// The interpreter's steps: one SIMD loop over a tile for each element function and conversion.
#include "kernels/expr_steps.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/visit_dtype.h"
#include "kernels/scalar_functions.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/expr_steps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bundle-inl.h"
#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

/// One row of an input. A uniform row is one block that every column maps to.
template <class T>
class RowReader {
 public:
  HWY_INLINE RowReader(const StepOperand& operand, int64_t row)
      : data_(reinterpret_cast<const T*>(operand.data + row * operand.row_bytes)) {
    if (operand.uniform) {
      block_.fill(*data_);
      data_ = block_.data();
      mask_ = 0;
    }
  }
  HWY_INLINE const T* at(int64_t column) const { return data_ + (column & mask_); }

 private:
  const T* data_;
  int64_t mask_ = -1;
  alignas(64) std::array<T, kStepBlock> block_;
};

/// The last block of a ragged row overlaps its neighbour, so it runs the same code as the others
/// and reads nothing beyond the row. It goes first, since the output may replace an input.
template <class Block, class Out, class... In>
HWY_INLINE void map_row(Out* out, int64_t columns, const RowReader<In>&... in) {
  const int64_t last = columns - kStepBlock;
  const bool ragged = columns % kStepBlock != 0;
  alignas(64) std::array<Out, kStepBlock> tail{};
  if (ragged) Block::apply(tail.data(), in.at(last)...);
  for (int64_t column = 0; column <= last; column += kStepBlock) {
    Block::apply(out + column, in.at(column)...);
  }
  if (ragged) std::memcpy(out + last, tail.data(), sizeof tail);
}

template <class Block, class Out, class... In, std::size_t... kIndex>
HWY_INLINE void map_rows(const StepCall& call, std::index_sequence<kIndex...> /*inputs*/) {
  for (int64_t row = 0; row < call.rows; ++row) {
    map_row<Block>(reinterpret_cast<Out*>(call.out.data + row * call.out.row_bytes), call.columns,
                   RowReader<In>(call.in[kIndex], row)...);
  }
}

template <class Block, class Out, class... In>
void step(const StepCall& call) {
  map_rows<Block, Out, In...>(call, std::index_sequence_for<In...>());
}

/// A step through a long function of float vectors. Bundles run on from one row into the next.
template <F (*kSingle)(F), bundle::F (*kBundled)(bundle::F)>
void bundled_step(const StepCall& call) {
  const auto row_of = [](const StepOperand& operand, int64_t row) {
    return reinterpret_cast<float*>(operand.data + row * operand.row_bytes);
  };
  const StepOperand& in = call.in[0];
  const int64_t whole = in.uniform ? 0 : call.columns / kLanes * kLanes;
  for (int64_t row = 0; row < call.rows && whole < call.columns; ++row) {
    const int64_t rest = call.columns - whole;
    const float* from = row_of(in, row) + whole;
    const F y = kSingle(in.uniform ? splat(*from) : load_first(from, rest));
    for_each_place(rest,
                   [&](auto place) HWY_ATTR { place.store(y, row_of(call.out, row) + whole); });
  }
  const float* from = row_of(in, 0);
  float* to = row_of(call.out, 0);
  int64_t row = 0;
  int64_t at = 0;
  for (int64_t left = call.rows * whole / kLanes; left > 0;) {
    bundle::F x;
    std::array<float*, bundle::kVectors> places;
#pragma GCC unroll 8
    for (int i = 0; i < bundle::kVectors; ++i) {
      x.of[i] = load(from + at);
      places[i] = to + at;
      if (--left <= 0) continue;  // The last vector fills up the last bundle.
      at += kLanes;
      if (at < whole) continue;
      at = 0;
      from = row_of(in, ++row);
      to = row_of(call.out, row);
    }
    x = kBundled(x);
#pragma GCC unroll 8
    for (int i = 0; i < bundle::kVectors; ++i) store(x.of[i], places[i]);
  }
}

/// A block through a function of an angle. The C library takes those that are too large for it.
template <F (*kSingle)(F), double (*kDouble)(double)>
struct AngleBlock {
  static constexpr float kLargest = HWY_NATIVE_FMA != 0 ? 0x1p20F : 0x1p15F;

  static HWY_INLINE void apply(float* out, const float* in) {
    for (int64_t i = 0; i < kStepBlock; i += kLanes) {
      const F x = load(in + i);
      store(kSingle(x), out + i);
      if (hn::AllFalse(kFloats, hn::Abs(x) > splat(kLargest))) [[likely]] {
        continue;
      }
      std::array<float, kLanes> angles;
      store(x, angles.data());
      for (int64_t j = 0; j < kLanes; ++j) {
        if (std::abs(angles[j]) > kLargest) out[i + j] = static_cast<float>(kDouble(angles[j]));
      }
    }
  }
};

/// A block through a simple scalar function, which the compiler vectorises.
template <auto kFunction>
struct SimpleBlock {
  template <class Out, class... In>
  static HWY_INLINE void apply(Out* out, const In*... in) {
#pragma omp simd
    for (int64_t i = 0; i < kStepBlock; ++i) out[i] = kFunction(in[i]...);
  }
};

/// A block through a scalar function that is called for each element, and may throw.
template <class T, class... In>
void call_each(T (*function)(In...), T* out, const In*... in) {
  for (int64_t i = 0; i < kStepBlock; ++i) out[i] = function(in[i]...);
}

template <auto kFunction>
struct CalledBlock {
  template <class Out, class... In>
  static HWY_INLINE void apply(Out* out, const In*... in) {
    call_each(kFunction, out, in...);
  }
};

template <class Block, class Out, class... In>
StepFunction step_like(Out (* /*function*/)(In...)) {
  return &step<Block, Out, In...>;
}

template <auto kFunction>
StepFunction simple() {
  return step_like<SimpleBlock<kFunction>>(kFunction);
}

template <auto kFunction>
StepFunction called() {
  return step_like<CalledBlock<kFunction>>(kFunction);
}

// clang-format off
template <class T> T pick(std::int32_t condition, T a, T b) { return condition != 0 ? a : b; }
template <class T> std::int32_t equal(T a, T b) { return a == b ? 1 : 0; }
template <class T> std::int32_t less(T a, T b) { return a < b ? 1 : 0; }
template <class T> std::int32_t less_equal(T a, T b) { return a <= b ? 1 : 0; }
template <class T> std::int32_t truth(T x) { return x != 0 ? 1 : 0; }
template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }
template <class T> T floor(T x) { return std::floor(x); }
template <class T> T ceil(T x) { return std::ceil(x); }
template <class T> T round(T x) { return std::nearbyint(x); }
template <class T> T sqrt(T x) { return std::sqrt(x); }
template <class T> T shift_left(T x, T by) { return scalar::wrapping(x) << (by & (8 * sizeof x - 1)); }
template <class T> T shift_right(T x, T by) { return x >> (by & (8 * sizeof x - 1)); }
// clang-format on

float affine(float a, float b, float c, float d) { return (a - b) * c + d; }

struct GateBlock {
  static HWY_INLINE void apply(float* out, const float* x, const float* slope, const float* shift) {
    for (int64_t i = 0; i < kStepBlock; i += kLanes) {
      const F value = load(x + i);
      const F ramp = value * load(slope + i) + load(shift + i);
      store(value * element::at_most(element::at_least(ramp, splat(0)), splat(1)), out + i);
    }
  }
};

template <F (*kSingle)(F), bundle::F (*kBundled)(bundle::F), double (*kDouble)(double), class T>
StepFunction transcendental() {
  if constexpr (std::is_same_v<T, float>) {
    return &bundled_step<kSingle, kBundled>;
  } else {
    return called<kDouble>();
  }
}

template <F (*kSingle)(F), double (*kDouble)(double), class T>
StepFunction circular() {
  if constexpr (std::is_same_v<T, float>) {
    return &step<AngleBlock<kSingle, kDouble>, float, float>;
  } else {
    return called<kDouble>();
  }
}

template <std::floating_point T>
StepFunction own_step(Fn fn) {
  switch (fn) {
    case Fn::div: return simple<scalar::div<T>>();
    case Fn::floor: return simple<floor<T>>();
    case Fn::ceil: return simple<ceil<T>>();
    case Fn::round: return simple<round<T>>();
    case Fn::sqrt: return simple<sqrt<T>>();
    case Fn::sin: return circular<element::sin, std::sin, T>();
    case Fn::cos: return circular<element::cos, std::cos, T>();
    case Fn::atan: return transcendental<element::atan, bundle::atan, std::atan, T>();
    case Fn::exp: return transcendental<element::exp, bundle::exp, std::exp, T>();
    case Fn::log: return transcendental<element::log, bundle::log, std::log, T>();
    case Fn::log1p: return transcendental<element::log1p, bundle::log1p, std::log1p, T>();
    case Fn::tanh: return transcendental<element::tanh, bundle::tanh, std::tanh, T>();
    case Fn::erf: return transcendental<element::erf, bundle::erf, std::erf, T>();
    case Fn::sigmoid:
      return transcendental<element::sigmoid, bundle::sigmoid, scalar::sigmoid, T>();
    case Fn::silu: return transcendental<element::silu, bundle::silu, scalar::silu, T>();
    case Fn::gelu: return transcendental<element::gelu, bundle::gelu, scalar::gelu, T>();
    default: return nullptr;
  }
}

template <std::integral T>
StepFunction own_step(Fn fn) {
  switch (fn) {
    case Fn::div: return called<scalar::div<T>>();
    case Fn::bit_and: return simple<bit_and<T>>();
    case Fn::bit_or: return simple<bit_or<T>>();
    case Fn::bit_xor: return simple<bit_xor<T>>();
    case Fn::shift_left: return simple<shift_left<T>>();
    case Fn::shift_right: return simple<shift_right<T>>();
    default: return nullptr;
  }
}

template <class T>
StepFunction typed_step(Fn fn) {
  switch (fn) {
    case Fn::select: return simple<pick<T>>();
    case Fn::add: return simple<scalar::add<T>>();
    case Fn::sub: return simple<scalar::sub<T>>();
    case Fn::mul: return simple<scalar::mul<T>>();
    case Fn::mod: return called<scalar::mod<T>>();
    case Fn::fmod: return called<scalar::fmod<T>>();
    case Fn::pow: return called<scalar::pow<T>>();
    case Fn::min: return simple<scalar::min<T>>();
    case Fn::max: return simple<scalar::max<T>>();
    case Fn::equal: return simple<equal<T>>();
    case Fn::less: return simple<less<T>>();
    case Fn::less_equal: return simple<less_equal<T>>();
    case Fn::neg: return simple<scalar::neg<T>>();
    case Fn::abs: return simple<scalar::abs<T>>();
    default: return own_step<T>(fn);
  }
}

StepFunction function_step(Fn fn, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>() { return typed_step<T>(fn); });
}

StepFunction affine_step() { return simple<affine>(); }
StepFunction gate_step() { return &step<GateBlock, float, float, float, float>; }

StepFunction cast_step(DType from, DType to) {
  return visit_compute_type(from, [&]<class From>() {
    if (to == DType::boolean) return simple<truth<From>>();
    return visit_compute_type(to, []<class To>() { return simple<scalar::convert<To, From>>(); });
  });
}

StepFunction load_step(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return simple<scalar::convert<Compute<T>, T>>(); });
}

StepFunction store_step(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return simple<scalar::convert<T, Compute<T>>>(); });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

StepFunction function_step(Fn fn, DType dtype) { return TC_DISPATCH(function_step)(fn, dtype); }
StepFunction affine_step() { return TC_DISPATCH(affine_step)(); }
StepFunction gate_step() { return TC_DISPATCH(gate_step)(); }
StepFunction cast_step(DType from, DType to) { return TC_DISPATCH(cast_step)(from, to); }
StepFunction load_step(DType dtype) { return TC_DISPATCH(load_step)(dtype); }
StepFunction store_step(DType dtype) { return TC_DISPATCH(store_step)(dtype); }

}  // namespace tilecast
#endif

// The way from integer sums to floats, and from floats to bytes, each in one pass.
#include "kernels/requantize.h"

#include <cmath>
#include <cstring>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/requantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bytes-inl.h"
#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

/// Adding this rounds a small float to the nearest even, and leaves that number in the low bits.
constexpr float kRounder = 0x1.8p23F;

/// Rounds values that have been divided by their scale, and bounded, to whole steps.
class Steps {
 public:
  HWY_INLINE Steps(const Requantization::Bounds& bounds, float zero)
      : low_(splat(bounds.low)),
        high_(splat(bounds.high)),
        origin_(as_ints(splat(kRounder - zero))) {}

  HWY_INLINE F from_zero(F x) const { return rounded(x) - splat(kRounder); }
  HWY_INLINE Ints byte(F x) const { return as_ints(rounded(x)) - origin_; }
  /// No rounding, and NaN stays.
  HWY_INLINE F bounded(F x) const { return element::at_most(element::at_least(x, low_), high_); }

 private:
  HWY_INLINE F rounded(F x) const { return hn::Min(hn::Max(x, low_), high_) + splat(kRounder); }

  F low_, high_;
  Ints origin_;
};

/// A value for each column. Its lanes hold the bits of the values, whatever their type.
class Columns {
 public:
  template <class T>
  HWY_INLINE Columns(const Requantization::ByColumn<T>& values, const Plane* planes) {
    const Plane& plane = planes[values.operand];
    if (values.operand != 0 && plane.column_stride != 0) {
      list_ = plane.as<float>();
    } else {
      one_ = values.operand != 0 ? plane.data : static_cast<const void*>(&values.constant);
    }
  }

  HWY_INLINE F at(auto place) const {
    if (list_ != nullptr) return place.load(list_);
    float bits = 0;
    std::memcpy(&bits, one_, sizeof bits);
    return splat(bits);
  }

 private:
  const float* list_ = nullptr;
  const void* one_ = nullptr;
};

HWY_NOINLINE void add_row_terms(const Requantization& how, const Plane& sums, const Plane* planes,
                                int64_t rows, int64_t columns) {
  const Columns factors(how.row_factor, planes);
  for (int64_t r = 0; r < rows; ++r) {
    float* row = sums.as<float>() + r * sums.row_stride;
    const Plane& terms = planes[how.row_sums];
    const Ints term = hn::Set(kInts, terms.as<std::int32_t>()[r * terms.row_stride]);
    for_each_place(columns, [&](auto place) HWY_ATTR {
      const Ints sum = as_ints(load(row + place.at)) + term * as_ints(factors.at(place));
      store(as_floats(sum), row + place.at);
    });
  }
}

/// `Residual` and `Result` are float or bytes, and the first may be void.
template <bool kInner, class Residual, class Result>
HWY_FLATTEN void requantize(const Requantizer::Folded& folded, const Plane& sums,
                            const Plane* planes, int64_t rows, int64_t columns) {
  const Requantization& how = folded.how;
  if (how.row_sums != 0) add_row_terms(how, sums, planes, rows, columns);
  const Columns offsets(how.offset, planes);
  const Columns scales(how.scale, planes);
  const Columns biases(how.bias, planes);
  const Steps inner(how.inner_bounds, 0);
  const Steps outer(how.bounds, how.outer ? how.outer->zero : 0);
  const F first_factor = splat(folded.first_factor);
  const F inner_factor = splat(folded.inner_factor);
  const F residual_factor = splat(folded.residual_factor);
  const F residual_term =
      splat(how.residual_scaling ? -how.residual_scaling->zero * folded.residual_factor : -0.0F);
  const Plane from = sums;
  const Plane residuals = planes[how.residual];
  const Plane results = planes[0];

  const auto run = [&](Range band, auto place) HWY_ATTR {
    const Ints offset = as_ints(offsets.at(place));
    const F scale = scales.at(place) * first_factor;
    const F bias = hn::MulAdd(biases.at(place), first_factor, kInner ? splat(0) : residual_term);
    for (int64_t r = band.begin; r < band.end; ++r) {
      const Ints sum = as_ints(load(from.as<float>() + r * from.row_stride + place.at)) + offset;
      F x = hn::MulAdd(hn::ConvertTo(kFloats, sum), scale, bias);
      if constexpr (kInner) x = hn::MulAdd(inner.from_zero(x), inner_factor, residual_term);
      if constexpr (std::is_same_v<Residual, float>) {
        x = hn::MulAdd(place.load(residuals.as<float>() + r * residuals.row_stride),
                       residual_factor, x);
      } else if constexpr (!std::is_void_v<Residual>) {
        const Ints bytes = load_bytes(residuals.as<Residual>() + r * residuals.row_stride, place);
        x = hn::MulAdd(hn::ConvertTo(kFloats, bytes), residual_factor, x);
      }
      Result* result = results.as<Result>() + r * results.row_stride;
      if constexpr (std::is_same_v<Result, float>) {
        place.store(outer.bounded(x), result);
      } else {
        store_bytes(outer.byte(x), result, place);
      }
    }
  };
  // More rows, if they lie a power of two apart, would push each other out of L1.
  constexpr int64_t kBand = 2 * kTileRows;
  for (int64_t first = 0; first < rows; first += kBand) {
    for_each_place(
        columns, [&](auto place) HWY_ATTR { run({first, std::min(first + kBand, rows)}, place); });
  }
}

template <bool kInner, class Result>
Requantizer::Function requantize_with(const Requantization& how) {
  if (how.residual == 0) return &requantize<kInner, void, Result>;
  return how.residual_scaling ? &requantize<kInner, std::uint8_t, Result>
                              : &requantize<kInner, float, Result>;
}

Requantizer::Function requantize_function(const Requantization& how) {
  if (how.outer) {
    return how.inner ? requantize_with<true, std::uint8_t>(how)
                     : requantize_with<false, std::uint8_t>(how);
  }
  return how.inner ? requantize_with<true, float>(how) : requantize_with<false, float>(how);
}

void quantize_rows(const Plane& out, const Plane& in, int64_t rows, int64_t columns, float scale,
                   float zero) {
  const Steps steps({-zero, 255 - zero}, zero);
  for (int64_t r = 0; r < rows; ++r) {
    const float* from = in.from(r, 0, sizeof(float)).as<float>();
    auto* to = out.from(r, 0, 1).as<std::uint8_t>();
    for_each_place(columns, [&](auto place) HWY_ATTR {
      store_bytes(steps.byte(place.load(from) / splat(scale)), to, place);
    });
  }
}

void find_extremes(float* pair, const float* in, int64_t size) {
  constexpr int kChains = 4;
  std::array<F, kChains> low;
  low.fill(splat(0));
  std::array<F, kChains> high = low;
  Ints magnitude = hn::Zero(kInts);  // As bits, in which NaN is the largest.
  const auto take = [&](int chain, F x) HWY_ATTR {
    low[chain] = hn::Min(low[chain], x);
    high[chain] = hn::Max(high[chain], x);
    magnitude = hn::Max(magnitude, as_ints(hn::Abs(x)));
  };
  int64_t at = 0;
  for (; at + kChains * kLanes <= size; at += kChains * kLanes) {
    TC_UNROLL
    for (int chain = 0; chain < kChains; ++chain) take(chain, load(in + at + chain * kLanes));
  }
  for_each_place(size - at, [&](auto place) HWY_ATTR { take(0, place.load(in + at)); });
  const auto most = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, magnitude)));
  const F lowest = hn::Min(hn::Min(low[0], low[1]), hn::Min(low[2], low[3]));
  const F highest = hn::Max(hn::Max(high[0], high[1]), hn::Max(high[2], high[3]));
  pair[0] = std::isnan(most) ? most : -max_of_lanes(hn::Neg(lowest));
  pair[1] = std::isnan(most) ? most : max_of_lanes(highest);
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Requantizer::Requantizer(const Requantization& how)
    : folded_{how}, run_(TC_DISPATCH(requantize_function)(how)) {
  const float outer = how.outer ? 1 / how.outer->scale : 1;
  folded_.first_factor = how.inner ? 1 / how.inner->scale : outer;
  folded_.inner_factor = how.inner ? how.inner->scale * outer : 1;
  folded_.residual_factor = how.residual_scaling ? how.residual_scaling->scale * outer : outer;
  const auto in_steps = [](Requantization::Bounds& bounds, const ByteScaling& grid) {
    for (float* bound : {&bounds.low, &bounds.high}) {
      *bound = std::clamp(*bound / grid.scale, -grid.zero, 255 - grid.zero);
    }
  };
  if (how.inner) in_steps(folded_.how.inner_bounds, *how.inner);
  if (how.outer) in_steps(folded_.how.bounds, *how.outer);
}

void quantize_bytes(const Plane& out, const Plane& in, int64_t rows, int64_t columns, float scale,
                    float zero) {
  TC_DISPATCH(quantize_rows)(out, in, rows, columns, scale, zero);
}

Kernel quantize_bytes_kernel(int64_t size) {
  constexpr int64_t kFlops = 4;
  const int64_t tasks = extreme_parts(size);
  return {"quantize_bytes", tasks, 0, size * kFlops, [=](const Task& task) {
            const Range part = even_part(size, tasks, task.index);
            const auto plane = [&](int operand, int64_t element_size) {
              return Plane{task.data[operand], 0, 1}.from(0, part.begin, element_size);
            };
            quantize_bytes(plane(0, 1), plane(1, sizeof(float)), 1, part.size(),
                           *task.operand<float>(2), *task.operand<std::uint8_t>(3));
          }};
}

int64_t extreme_parts(int64_t size) {
  return std::bit_floor<std::uint64_t>(task_count(size, sizeof(float)));
}

Kernel extremes_kernel(int64_t size) {
  const int64_t parts = extreme_parts(size);
  return {"extremes", parts, 0, 2 * size, [=, find = TC_DISPATCH(find_extremes)](const Task& task) {
            const Range part = even_part(size, parts, task.index);
            find(task.operand<float>(0) + 2 * task.index, task.operand<float>(1) + part.begin,
                 part.size());
          }};
}

Kernel byte_range_kernel(int64_t parts) {
  return {"byte_range", 1, 0, 2 * parts, [=](const Task& task) {
            std::array<float, 2> pair{};
            TC_DISPATCH(find_extremes)(pair.data(), task.operand<float>(1), 2 * parts);
            const auto [low, high] = pair;
            const float scale = high == low ? 1 : (high - low) / 255;
            task.operand<float>(0)[0] = scale;
            task.operand<float>(0)[1] = std::nearbyint(std::fmin(std::fmax(-low / scale, 0), 255));
          }};
}

}  // namespace tilecast
#endif

// The way from integer sums to floats, and from floats to bytes, each in one pass.
#include "kernels/requantize.h"

#include <cmath>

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

/// Rounds values that have been divided by their scale to the steps that a byte has.
class Steps {
 public:
  HWY_INLINE Steps(float zero, float low = -kInfinity, float high = kInfinity)
      : low_(splat(std::clamp(low, -zero, 255 - zero))),
        high_(splat(std::clamp(high, -zero, 255 - zero))),
        origin_(as_ints(splat(kRounder - zero))) {}
  HWY_INLINE Steps(const ByteScaling& how, const Requantization::Bounds& bounds)
      : Steps(how.zero, bounds.low / how.scale, bounds.high / how.scale) {}

  HWY_INLINE F from_zero(F x) const { return rounded(x) - splat(kRounder); }
  HWY_INLINE Ints byte(F x) const { return as_ints(rounded(x)) - origin_; }

 private:
  /// NaN becomes the lower bound.
  HWY_INLINE F rounded(F x) const { return hn::Min(hn::Max(x, low_), high_) + splat(kRounder); }

  F low_, high_;
  Ints origin_;
};

/// One tile on its way out, a vector of columns at a time. Rows beyond it repeat its last.
class TileRequantizer {
 public:
  HWY_INLINE TileRequantizer(const Requantization& how, const Plane& sums, const Plane* planes,
                             int64_t rows)
      : how_(how),
        planes_(planes),
        // Each scale is folded into the step before it.
        outer_factor_(how.outer ? 1 / how.outer->scale : 1),
        first_factor_(how.inner ? 1 / how.inner->scale : outer_factor_),
        inner_(how.inner.value_or(kUnit), how.inner_bounds),
        outer_(how.outer.value_or(kUnit), how.bounds) {
    const int64_t residual_size = how.residual_scaling ? 1 : sizeof(float);
    for (int r = 0; r < kTileRows; ++r) {
      const int64_t row = std::min<int64_t>(r, rows - 1);
      sums_[r] = sums.from(row, 0, sizeof(float)).as<float>();
      residuals_[r] = planes[how.residual].from(row, 0, residual_size).data;
      results_[r] = planes[0].from(row, 0, how.outer ? 1 : sizeof(float)).data;
      if (how.row_sums != 0) {
        row_sums_[r] = *planes[how.row_sums].from(row, 0, sizeof(float)).as<std::int32_t>();
      }
    }
  }

  HWY_INLINE void run(auto place) const {
    Rows x = scaled(place);
    if (how_.inner) {
      const F step = splat(how_.inner->scale * outer_factor_);
      each([&](int r) HWY_ATTR { x[r] = inner_.from_zero(x[r]) * step; });
    }
    if (how_.residual != 0) add_residual(x, place);
    if (how_.outer) {
      each([&](int r) HWY_ATTR {
        store_bytes(outer_.byte(x[r]), reinterpret_cast<std::uint8_t*>(results_[r]), place);
      });
      return;
    }
    each([&](int r) HWY_ATTR {
      const F y = element::at_least(x[r], splat(how_.bounds.low));
      place.store(element::at_most(y, splat(how_.bounds.high)),
                  reinterpret_cast<float*>(results_[r]));
    });
  }

 private:
  using Rows = std::array<F, kTileRows>;
  static constexpr ByteScaling kUnit{0, 1, 0};

  static HWY_INLINE void each(const auto& visit) {
    TC_UNROLL
    for (int r = 0; r < kTileRows; ++r) visit(r);
  }

  /// The bits of the values, whatever their type.
  template <class T>
  HWY_INLINE F by_column(const Requantization::ByColumn<T>& values, auto place) const {
    if (values.operand == 0) return splat(std::bit_cast<float>(values.constant));
    const Plane& plane = planes_[values.operand];
    return plane.column_stride == 0 ? splat(*plane.as<float>()) : place.load(plane.as<float>());
  }

  HWY_INLINE Rows scaled(auto place) const {
    std::array<Ints, kTileRows> whole;
    const Ints offset = as_ints(by_column(how_.offset, place));
    each([&](int r) HWY_ATTR { whole[r] = as_ints(load(sums_[r] + place.at)) + offset; });
    if (how_.row_sums != 0) {
      const Ints factor = as_ints(by_column(how_.row_factor, place));
      each([&](int r) HWY_ATTR { whole[r] = whole[r] + factor * hn::Set(kInts, row_sums_[r]); });
    }
    const F scale = by_column(how_.scale, place) * splat(first_factor_);
    const F bias = by_column(how_.bias, place) * splat(first_factor_);
    Rows x;
    each([&](int r) HWY_ATTR { x[r] = hn::MulAdd(hn::ConvertTo(kFloats, whole[r]), scale, bias); });
    return x;
  }

  HWY_INLINE void add_residual(Rows& x, auto place) const {
    const ByteScaling scaling = how_.residual_scaling.value_or(kUnit);
    const F factor = splat(scaling.scale * outer_factor_);
    if (!how_.residual_scaling) {
      each([&](int r) HWY_ATTR {
        x[r] = hn::MulAdd(place.load(reinterpret_cast<const float*>(residuals_[r])), factor, x[r]);
      });
      return;
    }
    each([&](int r) HWY_ATTR {
      const Ints bytes = load_bytes(reinterpret_cast<const std::uint8_t*>(residuals_[r]), place);
      x[r] = hn::MulAdd(hn::ConvertTo(kFloats, bytes) - splat(scaling.zero), factor, x[r]);
    });
  }

  const Requantization how_;
  const Plane* planes_;
  float outer_factor_, first_factor_;
  Steps inner_, outer_;
  std::array<const float*, kTileRows> sums_;
  std::array<std::byte*, kTileRows> residuals_, results_;
  std::array<std::int32_t, kTileRows> row_sums_{};
};

HWY_FLATTEN void requantize(const Requantization& how, const Plane& sums, const Plane* planes,
                            int64_t rows, int64_t columns) {
  const TileRequantizer tile(how, sums, planes, rows);
  for_each_place(columns, [&](auto place) HWY_ATTR { tile.run(place); });
}

void quantize_rows(const Plane& out, const Plane& in, int64_t rows, int64_t columns, float scale,
                   float zero) {
  const Steps steps(zero);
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

Requantizer requantizer() { return TC_DISPATCH(requantize); }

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

// The row operations of a softmax that sees its row a block at a time.
#include "kernels/online_softmax.h"

#include <cmath>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/online_softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

void scale(float* row, int64_t size, float factor) { scale_row(row, row, size, factor); }

/// Applies `score(place)` to a row, and returns the maximum. A NaN may be missed.
HWY_INLINE float score_row(float* row, int64_t size, const auto& score) {
  return max_of_lanes(fold_places(
      {0, size}, -kInfinity, [](F a, F b) HWY_ATTR { return hn::Max(a, b); },
      [&](auto place) HWY_ATTR {
        const F x = score(place);
        place.store(x, row);
        return x;
      }));
}

void absorb(const FloatRows& scores, const LinearScore& linear, const FloatRows& results,
            RunningSoftmax* states, int64_t rows) {
  // All the maxima first, so that their latencies overlap.
  std::array<float, kTileRows> tops;
  for (int64_t r = 0; r < rows; ++r) {
    float* row = scores.data + r * scores.stride;
    const F factor = splat(linear.factor);
    const auto scaled = [=](auto place) HWY_ATTR { return place.load(row) * factor; };
    const float* first = linear.shifts[0].data + r * linear.shifts[0].row_stride;
    const float* second = linear.shifts[1].data + r * linear.shifts[1].row_stride;
    const auto once = [=](auto place) HWY_ATTR { return scaled(place) + place.load(first); };
    const auto twice = [=](auto place) HWY_ATTR { return once(place) + place.load(second); };
    tops[r] = std::max(states[r].top, second != nullptr  ? score_row(row, scores.columns, twice)
                                      : first != nullptr ? score_row(row, scores.columns, once)
                                                         : score_row(row, scores.columns, scaled));
  }
  for (int64_t r = 0; r < rows; ++r) {
    RunningSoftmax& state = states[r];
    // While all is masked any finite top gives the right weights, which are 0.
    const float top = tops[r] == -kInfinity ? 0 : tops[r];
    if (results.columns > 0 && tops[r] != state.top) {
      const float decay = hn::GetLane(element::exp_nonpositive(splat(state.top - top)));
      scale(results.data + r * results.stride, results.columns, decay);
      state.sum *= decay;
    }
    float* row = scores.data + r * scores.stride;
    state.sum += static_cast<float>(exp_row(row, row, scores.columns, top));
    state.top = tops[r];
  }
}

float norm(const float* values, int64_t size) {
  return std::sqrt(static_cast<float>(
      sum_row(size, [&](auto place) HWY_ATTR { return place.load(values) * place.load(values); })));
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

OnlineSoftmax online_softmax() {
  return {TC_DISPATCH(absorb), TC_DISPATCH(scale), TC_DISPATCH(norm)};
}

}  // namespace tilecast
#endif

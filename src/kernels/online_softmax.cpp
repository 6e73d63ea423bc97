// The row operations of a softmax that sees its row a block at a time.
#include "kernels/online_softmax.h"

#include <cmath>

#include "kernels/microkernel.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/online_softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

void scale(float* row, int64_t size, float factor) { scale_row(row, row, size, factor); }

void absorb(const FloatRows& scores, const FloatRows& results, RunningSoftmax* states,
            int64_t rows) {
  // All the maxima first, so that their latencies overlap.
  std::array<float, kTileRows> tops;
  for (int64_t r = 0; r < rows; ++r) {
    tops[r] = std::max(states[r].top, max_row(scores.data + r * scores.stride, scores.columns));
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

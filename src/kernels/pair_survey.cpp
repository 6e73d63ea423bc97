// Surveys weights for products in pairs.
#include "kernels/pair_survey.h"

#include <algorithm>
#include <vector>

#include "base/float_mode.h"
#include "kernels/depth_passes.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pair_survey.cpp"
#include <hwy/foreach_target.h>

#include "kernels/pairs-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

HWY_INLINE F one_if(hn::Mask<FloatTag> mask) { return hn::IfThenElseZero(mask, splat(1)); }

/// Stores a panel's corrections, and returns the size of each column's paired weights.
F measure_panel(float* record, const float* b, int64_t depth) {
  const int64_t paired = PairedFloats::paired(depth);
  F products = splat(0);
  F squares = products;
  for (int64_t k = 0; k < paired; k += 3) {
    const F product = load(b + k * kPanel) * load(b + (k + 1) * kPanel);
    products = hn::NegMulAdd(product, splat(kPairSigns[k]), products);
    squares = hn::MulAdd(product, product, squares);
  }
  store(products, record + Survey::kCorrections);
  return hn::Sqrt(hn::Sqrt(squares * splat(3 / static_cast<float>(paired))));
}

/// Whether the columns are dense and finite. If so, adds their relative sizes to each row's
/// `weight`. A zero vetoes its row, since that column sees nothing of it.
bool weigh_panel(float* weight, const float* b, int64_t depth, F sizes, int64_t columns) {
  constexpr float kTiny = 0x1p-6F;
  constexpr float kBlind = 0x1p-10F;
  constexpr float kZero = 0x1p-20F;
  constexpr float kVeto = -0x1p40F;
  const Partial place{0, columns};
  const F inverse = splat(1) / sizes;
  const auto relative = [&](int64_t k) HWY_ATTR { return hn::Abs(load(b + k * kPanel)) * inverse; };
  F tiny = splat(0);
  F blind = tiny;
  F total = tiny;
  for (int64_t k = 0; k < depth; ++k) {
    tiny = tiny + one_if(relative(k) < splat(kTiny));
    blind = blind + one_if(relative(k) < splat(kBlind));
    total = total + relative(k);
  }
  // Normal weights have a fifth as many that are tiny, and fewer still that are next to nothing.
  const F fit = one_if(tiny < splat(static_cast<float>(depth) / 16 + 4)) *
                one_if(blind < splat(static_cast<float>(depth) / 256 + 5)) *
                one_if(total < splat(static_cast<float>(depth) * kSpread));
  if (sum_of_lanes(place.or_else(fit, 1)) < kPanel) return false;
  for (int64_t k = 0; k < depth; ++k, weight += kPanel) {
    const F share =
        element::select(relative(k) < splat(kZero), splat(kVeto), hn::Min(relative(k), splat(1)));
    store(load(weight) + place.or_else(share, 0), weight);
  }
  return true;
}

void survey_floats(const PanelGroup& group) {
  std::vector<float> weight(group.depth * kPanel);
  for (int64_t p = 0; p * kPanel < group.columns; ++p) {
    float* record = group.records + p * Survey::record_size(false);
    const float* b = group.b + p * group.panel_stride;
    const F sizes = measure_panel(record, b, group.depth);
    store(hn::IfThenElseZero(sizes == sizes, sizes), record + Survey::kSizes);
    const int64_t width = std::min(kPanel, group.columns - p * kPanel);
    record[Survey::kFit] = weigh_panel(weight.data(), b, group.depth, sizes, width) ? 1 : 0;
  }
  for (int64_t k = 0; k < group.depth; ++k)
    group.importance[k] = sum_of_lanes(load(&weight[k * kPanel]));
}

void survey_int16(const PanelGroup& group) {
  for (int64_t p = 0; p * kPanel < group.columns; ++p) {
    float* record = group.records + p * Survey::record_size(true);
    const float* b = group.b + p * group.panel_stride;
    Extremes extremes;
    for_each_block(group.int16_depth, [&](int64_t block, Range words) HWY_ATTR {
      auto products = hn::Zero(kInts);
      for (int64_t k = words.begin; k + 3 <= words.end; k += 3) {
        const F first = load(b + k * kPanel);
        const F second = load(b + (k + 1) * kPanel);
        products = add_int16_products(products, first, second);
        extremes.add(first);
        extremes.add(second);
      }
      store(hn::BitCast(kFloats, hn::Neg(products)),
            record + Survey::kCorrections + block * kPanel);
    });
    record[Survey::kFit] = extremes.within(kLargestPairedWeight) ? 1 : 0;
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilecast {
namespace {

constexpr int64_t kGroupColumns = 16 * kPanel;

std::vector<Pass> passes_of(const PairedWeights& weights) {
  return plan_passes(1, weights.depth, paired_pass_unit(weights.int16_depth > 0));
}

/// Finds the typical size of a pass's float32 weights, and joins the groups' `importances`.
void conclude(const SurveyOf<float>& survey, int64_t columns, const float* importances) {
  const auto size_of_column = [&](int64_t column) {
    return survey.record(column / kPanel)[Survey::kSizes + column % kPanel];
  };
  std::vector<float> sizes(columns);
  for (int64_t column = 0; column < columns; ++column) sizes[column] = size_of_column(column);
  std::ranges::nth_element(sizes, sizes.begin() + columns / 2);
  const float typical = survey.data[Survey::kTypical] = sizes[columns / 2];

  int64_t weighed = 1;
  for (int64_t column = 0; column < columns; ++column) {
    weighed += survey.record(column / kPanel)[Survey::kFit] != 0 ? 1 : 0;
  }
  for (int64_t column = 0; column < columns; ++column) {
    const float size = size_of_column(column);
    const bool near = typical / kSpread < size && size < typical * kSpread;
    if (!near || typical < 0x1p-20F || typical > 0x1p20F)
      survey.record(column / kPanel)[Survey::kFit] = 0;
  }
  for (int64_t k = 0; k < Survey::kMostDepth; ++k) {
    float sum = 0;
    for (int64_t group = 0; group < ceil_div(columns, kGroupColumns); ++group) {
      sum += importances[group * Survey::kMostDepth + k];
    }
    survey.data[Survey::kImportance + k] = std::max(sum, 0.0F) / static_cast<float>(weighed);
  }
}

}  // namespace

int64_t PairedWeights::survey_size() const {
  return count(passes_of(*this)) * Survey::size(int16_depth > 0, columns);
}

int64_t PairedWeights::workspace_size() const {
  return count(passes_of(*this)) * ceil_div(columns, kGroupColumns) * Survey::kMostDepth;
}

Kernel PairedWeights::panel_kernel() const {
  const std::vector<Pass> passes = passes_of(*this);
  const int64_t groups = ceil_div(columns, kGroupColumns);
  const bool int16 = int16_depth > 0;
  void (*const survey)(const PanelGroup&) =
      int16 ? HWY_CHOOSE_AVX3(survey_int16) : HWY_CHOOSE_AVX3(survey_floats);
  return {.name = "survey_weights",
          .tasks = count(passes) * groups,
          .run = [=, *this](const Task& task) {
            const FloatMode mode(Denormals::flush);
            const Pass& pass = passes[task.index / groups];
            const Range part = block_part(columns, kGroupColumns, task.index % groups);
            float* importance = task.operand<float>(2) + task.index * Survey::kMostDepth;
            std::fill_n(importance, Survey::kMostDepth, 0);
            survey({.records = SurveyOf<float>::of_pass(task.operand<float>(0), int16, columns,
                                                        task.index / groups)
                                   .record(part.begin / kPanel),
                    .importance = importance,
                    .b = task.operand<float>(1) + part.begin * depth + pass.depth.begin * kPanel,
                    .panel_stride = depth * kPanel,
                    .columns = part.size(),
                    .depth = pass.depth.size(),
                    .int16_depth = pass.share_of(int16_depth)});
          }};
}

Kernel PairedWeights::conclusion_kernel() const {
  const int64_t passes = count(passes_of(*this));
  return {.name = "survey_weights", .tasks = passes, .run = [=, *this](const Task& task) {
            conclude(SurveyOf<float>::of_pass(task.operand<float>(0), false, columns, task.index),
                     columns, task.operand<float>(1) + task.index * (workspace_size() / passes));
          }};
}

bool PairedWeights::are_fit(const float* survey) const {
  int64_t balance = 0;
  for (int64_t pass = 0, passes = count(passes_of(*this)); pass < passes; ++pass) {
    const Survey part = Survey::of_pass(survey, int16_depth > 0, columns, pass);
    // An unfit panel also narrows the tiles beside it.
    for (int64_t panel = 0; panel * kPanel < columns; ++panel) {
      balance += part.record(panel)[Survey::kFit] != 0 ? 1 : -4;
    }
  }
  return balance > 0;
}

}  // namespace tilecast
#endif

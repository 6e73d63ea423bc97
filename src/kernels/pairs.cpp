// Products in pairs: staging the rows, and the microkernels.
#include "kernels/pairs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pairs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/pairs-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

/// Whether the row is fit. If not, `out` holds nothing of use.
bool stage_floats(float* out, const float* row, const float* survey, int64_t depth) {
  const int64_t paired = PairedFloats::paired(depth);
  F sizes = splat(0);
  F products = sizes;
  F squares = sizes;
  // The last pair ends at word `paired` - 2, so these loads stay inside the row.
  for_each_place(paired - 1, [&](auto place) HWY_ATTR {
    const F x = place.load(row);
    const F product = x * load(kPairSigns.data() + place.at) * place.load(row + 1);
    sizes = sizes + hn::Abs(x);
    products = products + product;
    squares = hn::MulAdd(product, product, squares);
  });
  // The square of a typical value. The mean size stands in where most pairs hold a zero.
  const float share = 1 / static_cast<float>(paired);
  const float half_mean = sum_of_lanes(sizes) * share / 2;
  const float square = std::sqrt(sum_of_lanes(squares) * 3 * share) + half_mean * half_mean;
  if (std::isnan(square) || square < 0x1p-40F || square > 0x1p40F) return false;

  // The power of two that brings it nearest to the weights' size.
  const float typical = survey[Survey::kTypical];
  const int exponent = ((std::bit_cast<int>(typical * typical / square) >> 23) - 126) >> 1;
  const auto scale = std::bit_cast<float>((127 + exponent) << 23);
  // The sums are as large as the corrections if enough values count. One counts at most 4.
  const F most = splat(4 * square);
  F energy = splat(0);
  for_each_place(depth, [&](auto place) HWY_ATTR {
    const F x = place.load(row);
    store(x * splat(scale), out + place.at);
    const F felt = x * load(survey + Survey::kImportance + place.at);
    energy = energy + element::at_most(felt * felt, most);
  });
  out[PairedFloats::kUnscale] = std::bit_cast<float>((127 - exponent) << 23);
  out[PairedFloats::kCorrection] = -sum_of_lanes(products) * scale * scale;
  // The words after the last pair have not been measured.
  const bool moderate =
      std::all_of(row + paired - 1, row + depth, [](float x) { return std::abs(x) < 0x1p40F; });
  return moderate &&
         sum_of_lanes(energy) >= square * static_cast<float>(std::max<int64_t>(depth / 32, 16));
}

/// Whether the row is fit.
bool correct_int16(float* out, const float* row, int64_t int16_depth) {
  Extremes extremes;
  for_each_block(int16_depth, [&](int64_t block, Range words) HWY_ATTR {
    auto products = hn::Zero(kInts);
    const float* values = row + words.begin;
    for_each_place(words.size() / 3 * 3 - 1, [&](auto place) HWY_ATTR {
      const F x = place.load(values);
      const F first = hn::IfThenZeroElse(load(kPairSigns.data() + place.at) == splat(0), x);
      products = add_int16_products(products, first, place.load(values + 1));
      extremes.add(x);
    });
    out[block - kStagedHeader] =
        hn::GetLane(hn::BitCast(kFloats, hn::Neg(hn::SumOfLanes(kInts, products))));
  });
  return extremes.within(kLargestPairedValue);
}

void stage_rows(const Staging& staging, const Survey& survey) {
  const float* in = staging.in;
  float* out = staging.out;
  for (int64_t row = 0; row < staging.rows; ++row, in += staging.stride, out += staging.pitch) {
    // The rows often lie in another core's cache.
    for (int64_t k = 0; row + 2 < staging.rows && k < staging.depth; k += kPanel)
      __builtin_prefetch(in + 2 * staging.stride + k);
    std::memcpy(out + kOriginal, &in, sizeof in);
    const bool fit = survey.int16 ? correct_int16(out, in, staging.int16_depth)
                                  : stage_floats(out, in, survey.data, staging.depth);
    out[kRowFit] = fit ? 1 : 0;
    if (!fit || !survey.int16) continue;
    for_each_place(staging.depth,
                   [&](auto place) HWY_ATTR { store(place.load(in), out + place.at); });
  }
}

/// The microkernel for float32.
template <int kRows, int kPanels>
HWY_NOINLINE void run_pairs(const Tile& tile) {
  prefetch_c<kRows, kPanels>(tile, {0, 0});
  const auto a = tap_rows<kRows>(tile, 0, 0);
  Sums<kRows, kPanels> sums;
  start_from_corrections<PairedFloats>(sums, a, PairedFloats::kCorrection,
                                       tile.survey + Survey::kCorrections,
                                       Survey::record_size(false));
  Stream stream{tile.b, tile.panel_stride, tile.ahead, tile.ahead_step};
  const int64_t paired = PairedFloats::paired(tile.depth);
  int64_t k = 0;
  for (; k != paired; k += 6) {
    asm("" : "+r"(k));  // One index for all rows, which GCC would turn into a pointer each.
    add_triple<PairedFloats>(sums, a, k, stream);
    add_triple<NegatedFloats>(sums, a, k + 3, stream);
  }
  for (; k < tile.depth; ++k, stream.b += kPanel) {
    for_each_index(sums, [&](F& sum, int r, int v) TC_LAMBDA {
      sum = hn::MulAdd(splat(a[r][k]), load_weights(stream.b, stream.panel_stride, v), sum);
    });
  }
  for_each_index(sums, [&](F& sum, int r, int /*v*/)
                           TC_LAMBDA { sum = sum * splat(a[r][PairedFloats::kUnscale]); });
  finish<Combine::dot>(sums, tile, {0, 0});
}

void run_fit_floats(const Tile& tile) {
  with_paired_shape(tile,
                    [&]<int kRows, int kPanels>() TC_LAMBDA { run_pairs<kRows, kPanels>(tile); });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilecast {
namespace {

/// Some of a tile's panels, for all its rows.
Tile columns_of(const Tile& whole, Range panels, int64_t record_size) {
  Tile part = whole;
  part.columns = std::min(panels.end * kPanel, whole.columns) - panels.begin * kPanel;
  part.b += panels.begin * whole.panel_stride;
  part.ahead += panels.begin * whole.panel_stride;
  part.survey += panels.begin * record_size;
  part.c += panels.begin * kPanel;
  for (Addend& addend : part.addends) {
    if (addend.data != nullptr) addend.data += panels.begin * kPanel;
  }
  return part;
}

/// Takes the rows of a strip in runs that are all fit or all unfit.
void run_rows(Tile& tile, bool fit_panels, Microkernel paired, Microkernel plain) {
  const int64_t height = tile.rows;
  const int64_t pitch = tile.a_advance / height;
  const int64_t step = tile.ahead_step;
  const int64_t ahead_advance = tile.depth / 3 * step;
  const float* next = tile.a[0];
  std::array<const float*, kTileRows> rows;
  tile.a = rows.data();
  for (int64_t left = height * std::exchange(tile.repeats, 1); left > 0; left -= tile.rows) {
    const auto is_fit = [&] { return fit_panels && next[kRowFit] != 0; };
    const bool fit = is_fit();
    for (tile.rows = 0; tile.rows < std::min(left, height) && is_fit() == fit; next += pitch) {
      rows[tile.rows] = next;
      if (!fit) std::memcpy(&rows[tile.rows], next + kOriginal, sizeof next);
      ++tile.rows;
    }
    tile.ahead_step = fit ? step : step / 3;
    (fit ? paired : plain)(tile);
    tile.ahead += ahead_advance;
    tile.c += tile.rows * tile.c_stride;
    for (Addend& addend : tile.addends) {
      if (addend.data != nullptr) addend.data += tile.rows * addend.row_stride;
    }
  }
}

template <bool kInt16>
void run_strip(const Tile& strip) {
  constexpr int64_t kRecord = Survey::record_size(kInt16);
  const Microkernel paired = kInt16 ? microkernel_fit_int16() : HWY_CHOOSE_AVX3(run_fit_floats);
  const Microkernel plain = kInt16 ? microkernel_int16() : microkernel(Combine::dot);
  const auto is_fit = [&](int64_t panel) {
    return strip.survey[panel * kRecord + Survey::kFit] != 0;
  };
  const int64_t panels = ceil_div(strip.columns, kPanel);
  for (Range run{0, 0}; run.begin < panels; run.begin = run.end) {
    const bool fit = is_fit(run.begin);
    const int64_t most = std::min(panels, run.begin + kPairedColumns / kPanel);
    while (run.end < most && is_fit(run.end) == fit) ++run.end;
    Tile tile = columns_of(strip, run, kRecord);
    run_rows(tile, fit, paired, plain);
  }
}

}  // namespace

bool pairs_gain(int64_t depth, int64_t columns) {
  if (cpu().isa != Isa::avx512 || !cpu().vnni || !cpu().separate_adders) return false;
  // In cycles for each row.
  const int64_t saved = depth * columns / 128;
  const int64_t spent = columns / 6 + depth / 3 + 150;
  return saved > spent;
}

void stage_for_pairs(const Staging& staging, const Survey& survey) {
  void (*const stage)(const Staging&, const Survey&) = HWY_CHOOSE_AVX3(stage_rows);
  stage(staging, survey);
}

Microkernel microkernel_pairs(bool int16) { return int16 ? &run_strip<true> : &run_strip<false>; }

}  // namespace tilecast
#endif

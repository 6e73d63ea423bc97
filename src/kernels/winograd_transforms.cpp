// The three transforms of Winograd's F(2, 3) and F(4, 3), vectorised over channels.
#include "kernels/winograd_transforms.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rows-inl.h"
#include "kernels/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

template <int kSize>
using Line = std::array<F, kSize>;

/// a x + y.
HWY_INLINE F axpy(double a, F x, F y) { return hn::MulAdd(splat(static_cast<float>(a)), x, y); }
HWY_INLINE F times(double a, F x) { return splat(static_cast<float>(a)) * x; }

/// The points are 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int kOutputs = 2;
  static constexpr int kSide = 4;

  static HWY_INLINE std::array<double, kSide> filter(double g0, double g1, double g2) {
    return {-g0, (g0 + g2 + g1) / 2, (g0 + g2 - g1) / 2, g2};
  }
  static HWY_INLINE Line<kSide> input(const Line<kSide>& d) {
    return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  }
  static HWY_INLINE Line<kOutputs> output(const Line<kSide>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
  }
};

/// The points are 0, a, -a, b, -b and infinity. These have half the error of 1 and 2.
struct FourOutputs {
  static constexpr int kOutputs = 4;
  static constexpr int kSide = 6;
  static constexpr double kA = 0.625;
  static constexpr double kB = 1.5;
  static constexpr double kAA = kA * kA;
  static constexpr double kBB = kB * kB;

  static HWY_INLINE std::array<double, kSide> filter(double g0, double g1, double g2) {
    constexpr double kAtA = 1 / (2 * kAA * (kAA - kBB));
    constexpr double kAtB = 1 / (2 * kBB * (kBB - kAA));
    const double a = g0 + kAA * g2;
    const double b = g0 + kBB * g2;
    return {g0 * (1 / (kAA * kBB)), (a + kA * g1) * kAtA, (a - kA * g1) * kAtA,
            (b + kB * g1) * kAtB,   (b - kB * g1) * kAtB, g2};
  }
  static HWY_INLINE Line<kSide> input(const Line<kSide>& d) {
    const F even_a = axpy(-kBB, d[2], d[4]);
    const F odd_a = axpy(-kBB, d[1], d[3]);
    const F even_b = axpy(-kAA, d[2], d[4]);
    const F odd_b = axpy(-kAA, d[1], d[3]);
    return {axpy(kAA * kBB, d[0], axpy(-kAA - kBB, d[2], d[4])),
            axpy(kA, odd_a, even_a),
            axpy(-kA, odd_a, even_a),
            axpy(kB, odd_b, even_b),
            axpy(-kB, odd_b, even_b),
            axpy(kAA * kBB, d[1], axpy(-kAA - kBB, d[3], d[5]))};
  }
  static HWY_INLINE Line<kOutputs> output(const Line<kSide>& m) {
    const F even_a = m[1] + m[2];
    const F odd_a = m[1] - m[2];
    const F even_b = m[3] + m[4];
    const F odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, axpy(kA, odd_a, times(kB, odd_b)),
            axpy(kAA, even_a, times(kBB, even_b)),
            axpy(kAA * kA, odd_a, axpy(kBB * kB, odd_b, m[5]))};
  }
};

/// In float64, so that each weight is rounded once.
template <class Rule>
void transform_filters(float* out, int64_t stride, const float* panel, int64_t channels) {
  constexpr int kSide = Rule::kSide;
  const int64_t tap = channels * kPanel;
  for (int64_t at = 0; at < tap; at += kPanel) {
    alignas(64) std::array<std::array<std::array<double, kPanel>, 3>, kSide> half;
    for (int x = 0; x < 3; ++x) {
      const float* g = panel + at + x * tap;
      for (int64_t lane = 0; lane < kPanel; ++lane) {
        const auto column = Rule::filter(g[lane], g[3 * tap + lane], g[6 * tap + lane]);
        TC_UNROLL
        for (int y = 0; y < kSide; ++y) half[y][x][lane] = column[y];
      }
    }
    for (int y = 0; y < kSide; ++y) {
      alignas(64) std::array<std::array<float, kPanel>, kSide> whole;
      for (int64_t lane = 0; lane < kPanel; ++lane) {
        const auto row = Rule::filter(half[y][0][lane], half[y][1][lane], half[y][2][lane]);
        TC_UNROLL
        for (int x = 0; x < kSide; ++x) whole[x][lane] = static_cast<float>(row[x]);
      }
      for (int x = 0; x < kSide; ++x) {
        std::copy_n(whole[x].data(), kPanel, out + (y * kSide + x) * stride + at);
      }
    }
  }
}

template <class Rule>
bool transform_input(float* out, int64_t stride, const WinogradTransforms::Pixels& pixels,
                     const float* importance, int64_t channels, float widest_ratio) {
  constexpr int kSide = Rule::kSide;
  F energy = splat(0);
  Line<4> anchors{energy, energy, energy, energy};
  for_each_place(channels, [&](auto place) HWY_ATTR {
    std::array<Line<kSide>, kSide> half;
    Line<2> squares{splat(0), splat(0)};
    TC_UNROLL
    for (int x = 0; x < kSide; ++x) {
      Line<kSide> column;
      TC_UNROLL
      for (int y = 0; y < kSide; ++y) {
        column[y] = place.load(pixels.all[y * kSide + x]);
        squares[y % 2] = hn::MulAdd(column[y], column[y], squares[y % 2]);
      }
      column = Rule::input(column);
      TC_UNROLL
      for (int y = 0; y < kSide; ++y) half[y][x] = column[y];
    }
    float* to = out + place.at;
    TC_UNROLL
    for (int y = 0; y < kSide; ++y) {
      const Line<kSide> row = Rule::input(half[y]);
      TC_UNROLL
      for (int x = 0; x < kSide; ++x, to += stride) store(row[x], to);
    }
    const F weight = place.load(importance) * place.load(importance);
    energy = hn::MulAdd(squares[0] + squares[1], weight, energy);
    TC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const F anchor = place.load(pixels.anchors[i]);
      anchors[i] = hn::MulAdd(anchor * weight, anchor, anchors[i]);
    }
  });
  const float total = sum_of_lanes(energy);
  const float weakest = std::min({sum_of_lanes(anchors[0]), sum_of_lanes(anchors[1]),
                                  sum_of_lanes(anchors[2]), sum_of_lanes(anchors[3])});
  return total < kInfinity && total <= widest_ratio * weakest;
}

template <class Rule>
void transform_output(const float* sums, int64_t stride, std::span<const Tile> lines) {
  constexpr int kSide = Rule::kSide;
  constexpr int kOutputs = Rule::kOutputs;
  for_each_place(lines[0].columns, [&](auto place) HWY_ATTR {
    std::array<Line<kSide>, kOutputs> half;
    TC_UNROLL
    for (int x = 0; x < kSide; ++x) {
      Line<kSide> column;
      TC_UNROLL
      for (int y = 0; y < kSide; ++y) column[y] = load(sums + (y * kSide + x) * stride + place.at);
      const Line<kOutputs> shorter = Rule::output(column);
      TC_UNROLL
      for (int y = 0; y < kOutputs; ++y) half[y][x] = shorter[y];
    }
    for (int y = 0; y < count(lines); ++y) {
      const Tile& line = lines[y];
      Line<kOutputs> row = Rule::output(half[y]);
      for (const Addend& addend : line.addends) {
        if (addend.data == nullptr) break;
        TC_UNROLL
        for (int x = 0; x < kOutputs; ++x) {
          if (x < line.rows) row[x] = row[x] + place.load(addend.data + x * addend.row_stride);
        }
      }
      TC_UNROLL
      for (int x = 0; x < kOutputs; ++x) {
        if (x < line.rows) {
          place.store(line.clamps ? clamp(row[x], line) : row[x], line.c + x * line.c_stride);
        }
      }
    }
  });
}

template <class Rule>
WinogradTransforms transforms_of() {
  return {transform_filters<Rule>, transform_input<Rule>, transform_output<Rule>};
}

WinogradTransforms winograd_transforms(int64_t m) {
  return m == 2 ? transforms_of<TwoOutputs>() : transforms_of<FourOutputs>();
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

WinogradTransforms winograd_transforms(int64_t m) { return TC_DISPATCH(winograd_transforms)(m); }

}  // namespace tilecast
#endif

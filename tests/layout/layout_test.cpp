// Views against an array of positions that is put through the same steps.
#include <gtest/gtest.h>
#include <tilecast/layout.h>

#include <algorithm>
#include <random>

#include "layout/axes.h"

namespace tilecast {
namespace {

std::vector<int64_t> positions(const Layout& layout) {
  std::vector<int64_t> all{layout.offset};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t start : all) {
      for (int64_t i = 0; i < layout.shape[axis]; ++i) {
        longer.push_back(start + i * layout.strides[axis]);
      }
    }
    all = longer;
  }
  return all;
}

Layout random_view(std::mt19937& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  Dims shape;
  for (int64_t rank = 1 + below(4); rank > 0; --rank) shape.push_back(1 + below(6));
  Dims order = iota(shape.size());
  if (below(2) == 0) std::ranges::shuffle(order, random);
  Layout layout = Layout::dense(shape).permuted(order);
  const int64_t axis = below(layout.rank());
  const int64_t size = layout.shape[axis];
  if (below(3) == 0) layout = layout.sliced(axis, size - 1, (size + 1) / 2, -2);
  return below(4) == 0 ? layout.with_axis(axis, 1 + below(3)) : layout;
}

Dims random_factors(int64_t total, std::mt19937& random) {
  Dims shape;
  while (total > 1 && shape.size() < 5) {
    const auto size = static_cast<int64_t>(1 + random() % total);
    if (total % size != 0) continue;
    shape.push_back(size);
    total /= size;
  }
  return shape + Dims{total};
}

/// The only strides that could work are the steps from the first element along each axis.
bool is_expressible(const std::vector<int64_t>& wanted, const Dims& shape) {
  Layout layout = Layout::dense(shape);
  layout.offset = wanted[0];
  for (int axis = 0; axis < shape.size(); ++axis) {
    layout.strides[axis] = shape[axis] > 1 ? wanted[layout.strides[axis]] - wanted[0] : 0;
  }
  return positions(layout) == wanted;
}

TEST(Layout, ReshapeIsAViewExactlyWhenStridesCanExpressIt) {
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    const Layout layout = random_view(random);
    const Dims shape = random_factors(layout.numel(), random);
    const std::optional<Layout> view = layout.reshaped(shape);
    ASSERT_EQ(view.has_value(), is_expressible(positions(layout), shape));
    if (view) {
      ASSERT_EQ(positions(*view), positions(layout));
    }
  }
}

TEST(Layout, ExtentBoundsEveryPosition) {
  std::mt19937 random(2);
  for (int i = 0; i < 500; ++i) {
    const Layout layout = random_view(random);
    const auto [low, high] = std::ranges::minmax(positions(layout));
    ASSERT_EQ(layout.extent(), std::pair(low, high + 1));
  }
}

TEST(MergedAxes, VisitsTheSamePositionsInTheSameOrder) {
  std::mt19937 random(3);
  for (int i = 0; i < 500; ++i) {
    const Layout layout = random_view(random);
    const MergedAxes merged(std::span(&layout, 1), iota(layout.rank()));
    const std::vector<int64_t> expected = positions(layout);
    for (int64_t index = 0; index < layout.numel(); ++index) {
      int64_t offset = 0;
      merged.locate(index, &offset);
      ASSERT_EQ(layout.offset + offset, expected[index]);
    }
  }
}

}  // namespace
}  // namespace tilecast

// Values that are alive together never share memory.
#include "runtime/arena_planner.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace tilecast {
namespace {

bool collide(const Lifetime& a, const Lifetime& b) {
  return a.first <= b.last && b.first <= a.last && a.offset < b.offset + b.bytes &&
         b.offset < a.offset + a.bytes;
}

TEST(ArenaPlanner, KeepsLiveValuesApartAndAligned) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> values;
    values.reserve(40);
    for (int step = 0; step < 40; ++step) {
      values.push_back(
          {static_cast<int64_t>(1 + random() % 5000), step, step + static_cast<int>(random() % 6)});
    }
    const ArenaSize size = place_in_arena(values);
    ASSERT_GE(size.bytes, size.live_bytes);
    for (int i = 0; i < count(values); ++i) {
      ASSERT_EQ(values[i].offset % 64, 0);
      ASSERT_LE(values[i].offset + values[i].bytes, size.bytes);
      for (int j = 0; j < i; ++j) ASSERT_FALSE(collide(values[i], values[j]));
    }
  }
}

TEST(ArenaPlanner, ReusesMemoryAmongVeryManyValues) {
  constexpr int kLongestLife = 6;
  std::mt19937 random(1);
  std::vector<Lifetime> values(50'000);
  for (int step = 0; step < count(values); ++step) {
    values[step] = {static_cast<int64_t>(1 + random() % 5000), step,
                    step + static_cast<int>(random() % kLongestLife)};
  }
  const ArenaSize size = place_in_arena(values);
  EXPECT_LE(size.bytes, 4 * size.live_bytes);
  for (int i = 0; i < count(values); ++i) {
    for (int j = std::max(i - kLongestLife, 0); j < i; ++j)
      ASSERT_FALSE(collide(values[i], values[j]));
  }
}

}  // namespace
}  // namespace tilecast

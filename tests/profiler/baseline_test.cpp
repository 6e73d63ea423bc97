// Telling changes from noise, and pairing the kernels of two runs.
#include "profiler/baseline.h"

#include <gtest/gtest.h>

namespace tilecast {
namespace {

using Names = std::vector<std::string>;

TEST(Baseline, AChangeMustStandOutFromTheNoise) {
  EXPECT_EQ(change_between({10, 0.1}, {12, 0.1}), Change::slower);
  EXPECT_EQ(change_between({10, 0.1}, {8, 0.1}), Change::faster);
  EXPECT_EQ(change_between({10, 1}, {12, 0.1}), Change::none);
  EXPECT_EQ(change_between({10, 0.1}, {8, 1}), Change::none);
  EXPECT_EQ(change_between({10, 0}, {10.2, 0}), Change::none);
}

TEST(Baseline, KernelsArePairedByTheirNodesHoweverTheyWereFused) {
  const std::vector<KernelTiming> before{{"conv", {"c"}, {5, 0}},
                                         {"matmul", {"m", "bias"}, {2, 0.3}},
                                         {"elementwise", {"gelu", "sum"}, {1, 0.4}},
                                         {"copy", {"gone"}, {0.25, 0}}};
  const std::vector<KernelTiming> after{{"matmul", {"m", "bias", "gelu"}, {1.5, 0}},
                                        {"layer_norm", {"sum"}, {0.5, 0}},
                                        {"conv winograd", {"c"}, {3, 0}}};
  const std::vector<KernelPair> pairs = pair_kernels(before, after);
  ASSERT_EQ(pairs.size(), 3U);
  EXPECT_EQ(pairs[0].nodes, Names{"c"});
  EXPECT_EQ(pairs[0].after.kernels, Names{"conv winograd"});
  EXPECT_EQ(pairs[1].nodes, (Names{"m", "bias", "gelu", "sum"}));
  EXPECT_DOUBLE_EQ(pairs[1].before.time.ms, 3);
  EXPECT_DOUBLE_EQ(pairs[1].before.time.spread_ms, 0.5);
  EXPECT_DOUBLE_EQ(pairs[1].after.time.ms, 2);
  EXPECT_EQ(pairs[2].nodes, Names{"gone"});
  EXPECT_TRUE(pairs[2].after.kernels.empty());
}

}  // namespace
}  // namespace tilecast

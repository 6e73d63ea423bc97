// Floors, shares and verdicts, from given times on a given machine.
#include "profiler/analysis.h"

#include <gtest/gtest.h>

#include "profiler/reports.h"

namespace tilecast {
namespace {

constexpr int64_t kMillion = 1'000'000;

MachineLimits machine(int threads) {
  return {threads, 100, 50, 200, {400, 200, 100, 10}, {800, 400, 200, 16}};
}

struct Given {
  std::string kernel;
  double ms;
  int64_t flops = 0;
  int64_t read = 0;  ///< From memory.
  int64_t written = 0;
  double waiting_ms = 0;
  int64_t calls = 1;
  DType compute = DType::float32;
  std::string node = "node";
};

Recording::Row row_of(const Given& given) {
  const bool copies = given.kernel == "copy";
  Recording::Row row{{.kernel = given.kernel,
                      .algorithm = "direct",
                      .compute = given.compute,
                      .matrix = given.kernel == "matmul",
                      .nodes = {given.node},
                      .copy_cause = copies ? "it was planted" : "",
                      .calls = given.calls,
                      .flops = given.flops,
                      .bytes = given.read + given.written,
                      .bytes_copied = copies ? given.written : 0,
                      .time_ms = given.ms,
                      .waiting_ms = given.waiting_ms},
                     2,
                     {0, 0, 0, given.read},
                     {0, 0, 0, given.written}};
  row.call_ms.add(given.ms / static_cast<double>(given.calls));
  return row;
}

ProfileReport report_of(const std::vector<Given>& kernels, const ProfileReport& totals = {}) {
  Recording recording{totals};
  std::ranges::transform(kernels, std::back_inserter(recording.rows), row_of);
  return analyse(recording, &machine);
}

void expect_verdict(const ProfileReport& report, Wall wall, const char* evidence,
                    const char* advice) {
  ASSERT_TRUE(report.verdict);
  EXPECT_EQ(report.verdict->wall, wall);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, evidence, report.verdict->evidence);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, advice, report.verdict->advice);
}

TEST(Floor, IsTheLargerOfArithmeticAndTraffic) {
  const ProfileReport report = report_of({
      {"matmul", 10, 800 * kMillion, 10 * kMillion},
      {"matmul", 10, 100 * kMillion, 50 * kMillion},
      {"elementwise", 10, kMillion, 16 * kMillion, 16 * kMillion},
      {.kernel = "matmul", .ms = 10, .flops = 800 * kMillion, .compute = DType::int16},
      {.kernel = "reduce", .ms = 10, .flops = 300 * kMillion, .compute = DType::float64},
  });
  const std::array floors{8.0, 5.0, 2.0, 4.0, 6.0};
  const std::array bounds{Wall::compute, Wall::memory, Wall::memory, Wall::compute, Wall::compute};
  for (int i = 0; i < count(floors); ++i) {
    EXPECT_DOUBLE_EQ(report.kernels[i].floor_ms, floors[i]) << i;
    EXPECT_EQ(report.kernels[i].bound, bounds[i]) << i;
  }
  EXPECT_DOUBLE_EQ(report.kernels[1].bandwidth_use, 0.5);
  EXPECT_EQ(report.kernels[1].level, MemoryLevel::memory);
  EXPECT_DOUBLE_EQ(report.matrix_use, (8.0 + 1 + 4) / 30);
  EXPECT_DOUBLE_EQ(report.vector_use, (0.01 + 6) / 20);
}

TEST(Shares, LayEveryMomentAtOneWall) {
  const ProfileReport report = report_of({{"matmul", 50, 4000 * kMillion, 0, 0, 10},
                                          {"gather", 25, 0, kMillion},
                                          {"copy", 20, 0, 4096, 4096, 5}},
                                         {.wall_ms = 130, .gap_ms = 5});
  const std::array shares{0.40, 0.25, 0.15, 0.20};
  for (int i = 0; i < count(shares); ++i) EXPECT_DOUBLE_EQ(report.wall_shares[i], shares[i]);
  EXPECT_DOUBLE_EQ(report.computing_share, 0.65);
  EXPECT_DOUBLE_EQ(report.kernel_ms, 95);
  EXPECT_DOUBLE_EQ(report.waiting_ms, 15);
  EXPECT_DOUBLE_EQ(report.outside_ms, 30);
  EXPECT_EQ(report.bytes_copied, 4096);
}

TEST(Costliest, AreFiveWithEqualKernelsTakenTogether) {
  const ProfileReport report = report_of({{"a", 1},
                                          {.kernel = "b", .ms = 4, .node = "first"},
                                          {"c", 6},
                                          {.kernel = "b", .ms = 4, .node = "second"},
                                          {"d", 2},
                                          {"e", 5},
                                          {"f", 3}});
  std::string order;
  for (const KernelProfile& kernel : report.costliest) order += kernel.kernel;
  EXPECT_EQ(order, "bcefd");
  EXPECT_EQ(report.costliest[0].nodes, (std::vector<std::string>{"first", "second"}));
  EXPECT_DOUBLE_EQ(report.costliest[0].share, 8.0 / 25);
}

TEST(Verdict, ComputeBound) {
  expect_verdict(report_of({{"matmul", 10, 900 * kMillion}}), Wall::compute,
                 "90% of the float32 peak", "precision");
  expect_verdict(report_of({{"matmul", 10, 200 * kMillion}}), Wall::compute, "20%", "batching");
  expect_verdict(report_of({{"softmax", 10, 200 * kMillion}}), Wall::compute, "softmax", "formula");
}

TEST(Verdict, MemoryWall) {
  expect_verdict(report_of({{"matmul", 10, 45 * kMillion, 90 * kMillion}}), Wall::memory,
                 "90% of the memory bandwidth", "Batch");
  expect_verdict(report_of({{"elementwise", 10, kMillion, 80 * kMillion}}), Wall::memory, "80%",
                 "fewer bytes");
  expect_verdict(report_of({{"gather", 10, 0, 4 * kMillion}}), Wall::memory, "4.0%", "scattered");
}

TEST(Verdict, SynchronisationWall) {
  expect_verdict(report_of({{.kernel = "elementwise", .ms = 1, .flops = 1000, .calls = 1000}}),
                 Wall::synchronisation, "1000 launches of 1.00 us", "fuse");
  expect_verdict(report_of({{"matmul", 10, 100 * kMillion, 0, 0, 7}}), Wall::synchronisation,
                 "7.00 ms inside", "one thread");
  expect_verdict(report_of({{"matmul", 1, kMillion}}, {.gap_ms = 9, .plan_misses = 3}),
                 Wall::synchronisation, "9.00 ms between", "warm up");
}

TEST(Verdict, FormatWall) {
  expect_verdict(
      report_of({{"matmul", 4, 300 * kMillion}, {"copy", 6, 0, 2048, 2048}}), Wall::format,
      "2.00 KiB for layout alone. The costliest is copy at \"node\": it was planted", "layout");
}

TEST(CacheMisses, AreReportedOnlyWhereTheyWereCounted) {
  Recording recording{.rows = {row_of({"a", 1}), row_of({"a", 2})}};
  EXPECT_FALSE(analyse(recording, &machine).cache_misses);
  recording.rows[0].kernel.cache_misses = 300;
  recording.rows[1].kernel.cache_misses = 45;
  const ProfileReport report = analyse(recording, &machine);
  EXPECT_EQ(report.costliest[0].cache_misses, 345);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "345 last-level cache misses", as_table(report, 5));
}

}  // namespace
}  // namespace tilecast

// The thread pool runs each task once, whatever else is going on.
#include "base/threads.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <thread>
#include <vector>

namespace tilecast {
namespace {

void expect_each_task_once(int threads, int tasks) {
  std::vector<int> runs(tasks);
  parallel_for(threads, tasks,
               [&](std::int64_t task, int worker) { runs[task] += worker < threads ? 1 : 2; });
  EXPECT_EQ(std::ranges::count(runs, 1), tasks);
}

TEST(ThreadPool, ServesConcurrentCallers) {
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int threads = 2; threads <= 4; ++threads) {
    callers.emplace_back([threads] {
      for (int tasks = 0; tasks < 300; ++tasks) expect_each_task_once(threads, tasks);
    });
  }
}

TEST(ThreadPool, RethrowsAndCarriesOn) {
  const auto fail_at_seven = [](std::int64_t task, int /*worker*/) {
    if (task == 7) throw std::out_of_range("seven");
  };
  EXPECT_THROW(parallel_for(3, 10, fail_at_seven), std::out_of_range);
  expect_each_task_once(3, 10);
}

}  // namespace
}  // namespace tilecast

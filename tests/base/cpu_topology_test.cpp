// Caches and cores are read from a folder like Linux's, whichever of its files are missing.
#include "base/cpu_topology.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace tilecast {
namespace {

class CpuTopology : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text << "\n";
  }
  void add_cache(int index, int level, const std::string& type, const std::string& size) const {
    const std::string cache = "cpu0/cache/index" + std::to_string(index);
    write(cache + "/level", std::to_string(level));
    write(cache + "/type", type);
    if (!size.empty()) write(cache + "/size", size);
  }

  const std::filesystem::path folder = testing::TempDir() + "cpus" + std::to_string(getpid());
};

TEST_F(CpuTopology, GivesTheSizesOfDataCaches) {
  add_cache(0, 1, "Instruction", "32K");
  add_cache(1, 1, "Data", "48K");
  add_cache(2, 2, "Unified", "");
  add_cache(3, 3, "Unified", "32768K");
  EXPECT_EQ(data_cache_bytes(folder, 1), 48 << 10);
  EXPECT_EQ(data_cache_bytes(folder, 2), std::nullopt);
  EXPECT_EQ(data_cache_bytes(folder, 3), 32 << 20);
}

TEST_F(CpuTopology, JoinsTheThreadsOfACore) {
  write("cpu0/topology/thread_siblings_list", "0,2");
  write("cpu2/topology/thread_siblings_list", "0,2");
  write("cpu3/topology/thread_siblings_list", "3-4");
  write("cpu4/topology/thread_siblings_list", "3-4");
  EXPECT_EQ(cores_of_processors(folder, 5), (std::vector{0, 1, 0, 3, 3}));
}

TEST_F(CpuTopology, DoesWithoutTheFolder) {
  EXPECT_EQ(data_cache_bytes(folder, 2), std::nullopt);
  EXPECT_EQ(cores_of_processors(folder, 2), (std::vector{0, 1}));
}

}  // namespace
}  // namespace tilecast

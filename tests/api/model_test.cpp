// Models through the public C++ interface.
#include <gtest/gtest.h>
#include <tilecast/tilecast.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <new>
#include <vector>

namespace {
std::atomic<int> allocations = 0;
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace {

namespace tc = tilecast;

int allocations_of(const auto& work) {
  const int before = allocations;
  work();
  return allocations - before;
}

class Encoder : public testing::Test {
 protected:
  std::vector<std::int64_t> tokens_{3, 1, 4, 1, 5, 9};
  std::vector<std::int64_t> ones_ = std::vector<std::int64_t>(6, 1);
  tc::NamedTensors inputs_{{"ids", tc::from_blob(std::span(tokens_), {1, 6})},
                           {"mask", tc::from_blob(std::span(ones_), {1, 6})}};

  static tc::Model load(const tc::LoadOptions& options = {}) {
    return tc::load(TILECAST_TEST_DATA "/encoder.v1.tcm", options);
  }
};

TEST_F(Encoder, PoolsItsOutput) {
  const tc::Model model = load({.threads = 2});
  const tc::Tensor hidden = model.run(inputs_).at(model.outputs()[0].name);
  const tc::Tensor pooled = hidden.mean(1).contiguous();
  const std::int64_t width = hidden.shape()[2];
  ASSERT_EQ(pooled.shape(), (tc::Dims{1, width}));
  float sum = 0;
  for (int token = 0; token < 6; ++token) sum += hidden.data<float>()[token * width];
  EXPECT_NEAR(pooled.data<float>()[0], sum / 6, 1e-5);
}

TEST_F(Encoder, WorksAfterAnError) {
  const tc::Model model = load();
  tokens_[2] = 1000;
  EXPECT_THROW(model.run(inputs_), tc::Error);
  tokens_[2] = 2;
  EXPECT_TRUE(std::isfinite(*model.run(inputs_).front().second.data<float>()));
}

TEST_F(Encoder, LoadsFromBytesAndRunsWithAState) {
  std::ifstream file(TILECAST_TEST_DATA "/encoder.v1.tcm", std::ios::binary);
  const std::vector<char> contents(std::istreambuf_iterator<char>(file), {});
  const tc::Model model = tc::load(std::as_bytes(std::span(contents)));
  tc::RunState state = model.state({});
  EXPECT_EQ(*model.run(inputs_, state).front().second.data<float>(),
            *load().run(inputs_).front().second.data<float>());
  EXPECT_THROW(load().run(inputs_, state), tc::Error);
}

TEST_F(Encoder, AllocatesOnlyItsOutputsWhenWarm) {
  const tc::Model model = load();
  const tc::NamedTensors outputs = model.run(inputs_);
  const int for_outputs = allocations_of([&] {
    tc::NamedTensors alike;
    alike.reserve(outputs.size());
    for (const auto& [name, tensor] : outputs) alike.emplace_back(name, tc::empty(tensor.shape()));
  });
  EXPECT_EQ(allocations_of([&] { model.run(inputs_); }), for_outputs);
}

TEST_F(Encoder, PlansNothingForAShapeInItsBuckets) {
  const tc::Model cold = load();
  const tc::Model prepared = load({.buckets = {{"length", {6}}}});
  EXPECT_LT(20 * allocations_of([&] { prepared.run(inputs_); }),
            allocations_of([&] { cold.run(inputs_); }));
}

}  // namespace

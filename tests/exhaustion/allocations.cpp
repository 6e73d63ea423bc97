// Every allocation of a call fails in its turn, on whichever thread makes it. The call throws, and
// the next one works. This replaces operator new, and so is a program of its own.
#include <gtest/gtest.h>
#include <tilecast/tilecast.h>

#include <atomic>
#include <cstdlib>
#include <limits>
#include <new>

namespace {

constexpr std::int64_t kPlenty = std::numeric_limits<std::int64_t>::max();
/// Once it is used up, all allocations fail, those that handle the first failure too.
std::atomic<std::int64_t> allowed = kPlenty;

}  // namespace

// The compiler must not see that `new` pairs with `free`.
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return --allowed >= 0 ? std::malloc(bytes + (bytes == 0 ? 1 : 0)) : nullptr;
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  std::free(block);
}

namespace tilecast {
namespace {

/// Fails `attempt` ever later until it succeeds. It must then give `expected`, and so must the
/// retry after each failure, which gets what `prepare` made for the failed one.
void starve(const auto& prepare, const auto& attempt) {
  const double expected = attempt(prepare());
  int failures = 0;
  for (std::int64_t budget = 0;; budget += 1 + budget / 64, ++failures) {
    const auto subject = prepare();
    std::optional<double> result;
    allowed = budget;
    try {
      result = attempt(subject);
    } catch (const std::bad_alloc&) {
      allowed = kPlenty;
    }
    allowed = kPlenty;
    ASSERT_EQ(result ? *result : attempt(subject), expected) << "with " << budget << " allocations";
    if (result) break;
  }
  EXPECT_GT(failures, 3);
}

Model load_cnn() { return load(TILECAST_TEST_DATA "/cnn.v1.tcm", {.threads = 3}); }
NamedTensors image() { return {{"image", ones({2, 3, 24, 24})}}; }
double total(const NamedTensors& outputs) {
  return sum(outputs.front().second).item().as<double>();
}

TEST(OutOfMemory, Loading) {
  starve([] { return 0; }, [](int) { return static_cast<double>(load_cnn().to_bytes().size()); });
}

TEST(OutOfMemory, PlanningAndRunning) {
  starve(load_cnn, [](const Model& model) { return total(model.run(image())); });
}

TEST(OutOfMemory, RunningInTheBackground) {
  starve(load_cnn, [](const Model& model) { return total(model.run_async(image()).get()); });
}

double compute() {
  const Tensor x = ones({300, 400});
  return sum(matmul(reshape(x.permute({1, 0}), {300, 400}) + x, x.permute({1, 0})))
      .item()
      .as<double>();
}

int forget_plans() {
  set_reshape_cache(false);
  set_reshape_cache(true);
  return 0;
}

TEST(OutOfMemory, EagerCalls) {
  set_num_threads(4);
  starve(forget_plans, [](int) { return compute(); });
}

TEST(OutOfMemory, Streams) {
  starve([] { return forget_plans(), Stream(); },
         [](const Stream& stream) {
           const StreamGuard guard(stream);
           return compute();
         });
}

}  // namespace
}  // namespace tilecast

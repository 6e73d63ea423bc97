// Stopping, futures, output buffers and memory limits through the public C++ interface.
#include <gtest/gtest.h>
#include <tilecast/tilecast.h>

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace {

namespace tc = tilecast;
using namespace std::chrono_literals;

class Serving : public testing::Test {
 protected:
  static tc::Model load(const tc::LoadOptions& options = {}) {
    return tc::load(TILECAST_TEST_DATA "/encoder.v1.tcm", options);
  }

  static tc::NamedTensors request(std::int64_t batch) {
    const tc::Tensor ones = tc::ones({batch, 24}, tc::DType::int64);
    return {{"ids", ones}, {"mask", ones}};
  }

  static std::optional<tc::ErrorKind> error_of(const auto& work) {
    try {
      work();
      return std::nullopt;
    } catch (const tc::Error& error) {
      return error.kind();
    }
  }

  bool is_answer(const tc::NamedTensors& outputs) const {
    const auto values = [](const auto& entry) {
      return std::span(entry.second.template data<float>(), entry.second.numel());
    };
    return std::ranges::equal(outputs, answer_, std::ranges::equal, values, values);
  }

  tc::Model model_ = load({.threads = 2});
  tc::NamedTensors inputs_ = request(2);
  tc::NamedTensors answer_ = load({.threads = 1}).run(inputs_);
};

TEST_F(Serving, StopsAtATimeoutAndOnRequest) {
  // They would take many seconds.
  const std::vector<tc::NamedTensors> requests(20'000, request(16));
  EXPECT_EQ(error_of([&] { model_.run_many(requests, {.timeout = 5ms}); }), tc::ErrorKind::timeout);
  std::stop_source source;
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(5ms);
    source.request_stop();
  });
  EXPECT_EQ(error_of([&] { model_.run_many(requests, {.stop = source.get_token()}); }),
            tc::ErrorKind::cancelled);
  EXPECT_EQ(error_of([&] { model_.run_async(inputs_, {.stop = source.get_token()}).get(); }),
            tc::ErrorKind::cancelled);
  EXPECT_TRUE(is_answer(model_.run(inputs_, {.timeout = 1h})));
}

TEST_F(Serving, WritesIntoBorrowedMemory) {
  const auto& [name, first] = answer_.front();
  std::vector<float> memory(first.numel());
  const tc::NamedTensors outputs =
      model_.run(inputs_, {.out = {{name, tc::from_blob(std::span(memory), first.shape())}}});
  EXPECT_EQ(outputs.at(name).data<float>(), memory.data());
  EXPECT_TRUE(is_answer(outputs));
  const tc::Tensor constant = tc::from_blob(std::span(std::as_const(memory)), first.shape());
  EXPECT_EQ(error_of([&] { model_.run(inputs_, {.out = {{name, constant}}}); }),
            tc::ErrorKind::value);
}

TEST_F(Serving, EachFutureEndsOneWayAndReportsOnce) {
  std::vector<std::promise<bool>> reports(60);
  std::vector<tc::RunFuture> futures;
  std::vector<std::future<bool>> reported;
  for (std::promise<bool>& report : reports) {
    reported.push_back(report.get_future());
    const auto owned = std::make_shared<std::promise<bool>>(std::move(report));
    futures.push_back(model_.run_async(
        inputs_, {}, [owned](tc::RunFuture done) { owned->set_value(done.cancel()); }));
  }
  for (std::size_t i = 0; i < futures.size(); ++i) {
    const bool cancelled = i % 2 == 1 && futures[i].cancel();
    EXPECT_TRUE(futures[i].wait_for(1h));
    EXPECT_EQ(reported[i].get(), cancelled);
    EXPECT_TRUE(cancelled ? error_of([&] { futures[i].get(); }) == tc::ErrorKind::cancelled
                          : is_answer(futures[i].get()));
  }
}

TEST_F(Serving, ADroppedFutureLetsGoOfItsInputs) {
  const tc::NamedTensors inputs = request(64);
  const auto holders = inputs.at("ids").storage().use_count();
  std::ignore = model_.run_async(inputs);
  EXPECT_EQ(inputs.at("ids").storage().use_count(), holders);
}

TEST_F(Serving, CallersShareTheOneArenaThatTheLimitAllows) {
  const std::int64_t bytes = model_.plan(inputs_).arena_bytes;
  const std::vector<std::byte> contents = model_.to_bytes();
  const tc::Model limited = tc::load(contents, {.threads = 2, .memory_limit = bytes});
  EXPECT_EQ(error_of([&] { limited.run(request(8)); }), tc::ErrorKind::memory);
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_TRUE(is_answer(limited.run(inputs_)));
    });
  }
}

}  // namespace

// A block's threads, as coroutines that take turns at barriers.
#include <dlfcn.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "emulator.h"

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr std::size_t kStackBytes = 64 << 10;
constexpr unsigned kMostThreads = 1024;

struct Barrier {
  unsigned running = 0, arrived = 0, generation = 0;
};

/// What primitives.cuh reads.
struct Hooks {
  unsigned thread, block;
  float* shared;
  void (*synchronize)();
  void (*gather)(const void* own, int bytes, void* all);
};

/// A kernel takes a struct by value. One of more words, passed on the stack too, stands for any.
struct Arguments {
  std::array<std::int64_t, 256> words;
};

/// One runs at a time.
struct Block {
  Hooks* hooks;
  void (*kernel)(Arguments);
  Arguments arguments;
  unsigned size, started;
  ucontext_t scheduler;
  std::array<ucontext_t, kMostThreads> threads;
  std::array<bool, kMostThreads> done;
  std::array<std::array<std::byte, kStackBytes>, kMostThreads> stacks;
  std::array<std::array<std::byte, 32>, kMostThreads> offers;
  Barrier all;
  std::array<Barrier, kMostThreads / kWarp> warps;
} block;

void wait_at(Barrier& barrier) {
  const unsigned generation = barrier.generation;
  for (++barrier.arrived; barrier.generation == generation;) {
    if (barrier.arrived == barrier.running) {
      barrier = {barrier.running, 0, generation + 1};
    } else {
      swapcontext(&block.threads[block.hooks->thread], &block.scheduler);
    }
  }
}

void gather_in_warp(const void* own, int bytes, void* all) {
  const unsigned warp = block.hooks->thread / kWarp;
  std::memcpy(block.offers[block.hooks->thread].data(), own, bytes);
  wait_at(block.warps[warp]);
  for (std::size_t lane = 0; lane < kWarp; ++lane) {
    std::memcpy(static_cast<std::byte*>(all) + lane * bytes,
                block.offers[warp * std::size_t{kWarp} + lane].data(), bytes);
  }
  wait_at(block.warps[warp]);
}

/// Goes on with the next threads until one has to wait, which spares most kernels all switches.
void run_threads() {
  while (block.started < block.size) {
    const unsigned thread = block.hooks->thread = block.started++;
    block.kernel(block.arguments);
    block.done[thread] = true;
    --block.all.running;
    --block.warps[thread / kWarp].running;
  }
}

void run_block(unsigned threads) {
  block.all = {threads};
  block.warps.fill({kWarp});
  block.done.fill(false);
  block.size = threads;
  for (block.started = 0; block.started < threads;) {
    ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack = {block.stacks[block.started].data(), 0, kStackBytes};
    fresh.uc_link = &block.scheduler;
    makecontext(&fresh, run_threads, 0);
    swapcontext(&block.scheduler, &fresh);
  }
  while (block.all.running > 0) {
    for (unsigned thread = 0; thread < threads; ++thread) {
      block.hooks->thread = thread;
      if (!block.done[thread]) swapcontext(&block.scheduler, &block.threads[thread]);
    }
  }
}

}  // namespace

void run_grid(void* library, void* kernel, Grid grid, const std::vector<std::int64_t>& arguments) {
  std::vector<float> shared(grid.shared_bytes / sizeof(float));
  block.hooks = static_cast<Hooks*>(dlsym(library, "emulated"));
  block.kernel = reinterpret_cast<void (*)(Arguments)>(kernel);
  std::ranges::copy(arguments, block.arguments.words.begin());
  for (unsigned index = 0; index < grid.blocks; ++index) {
    std::ranges::fill(shared, __builtin_nanf(""));
    *block.hooks = {0, index, shared.data(), [] { wait_at(block.all); }, gather_in_warp};
    run_block(grid.threads);
  }
}

}  // namespace emulator

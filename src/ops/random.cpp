// Random numbers, as a function of keys and positions.
#include "ops/random.h"

#include <unistd.h>

#include <cerrno>
#include <limits>

#include "ops/schedule.h"
#include "ops/views.h"

namespace tilecast {
namespace {

/// Number `position` of the SplitMix64 stream that starts from `state`.
std::uint64_t split_mix(std::uint64_t state, std::uint64_t position) {
  std::uint64_t z = state + (position + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

template <class T>
Kernel uniform_kernel(int64_t size, int64_t keys) {
  constexpr int kBits = std::numeric_limits<T>::digits;
  // A number takes as long as streaming this many bytes does.
  constexpr int64_t kCost = 32;
  const int64_t tasks = task_count(size, kCost);
  return {.name = "random", .tasks = tasks, .run = [=](const Task& task) {
            std::uint64_t state = 0;
            for (const std::uint64_t key : std::span(task.operand<std::uint64_t>(1), keys)) {
              state = split_mix(state, key);
            }
            const Range part = even_part(size, tasks, task.index);
            T* out = task.operand<T>(0);
            for (int64_t i = part.begin; i < part.end; ++i) {
              const auto bits = static_cast<int64_t>(split_mix(state, i) >> (64 - kBits));
              out[i] = static_cast<T>(bits) * (std::numeric_limits<T>::epsilon() / 2);
            }
          }};
}

}  // namespace

void Entropy::infer(Inference& in) {
  in.set_dtype(DType::int64);
  in.set_shape({});
}

Operand Entropy::prepare(Call& call) {
  const Operand out = call.allocate({});
  const auto draw = [](const Task& task) {
    if (getentropy(task.data[0], sizeof(int64_t)) != 0) fail_system(errno, "drawing a seed");
  };
  call.schedule.launch({.name = "entropy", .run = draw}, {out});
  return out;
}

void Uniform::infer(Inference& in) const {
  in.set_dtype(wide ? DType::float64 : DType::float32);
  check(in.dtype(1) == DType::int64, "the keys must be int64, but are {}", in.dtype(1));
  in.set_shape(shape_from(in, 0));
}

Operand Uniform::prepare(Call& call) const {
  const Operand out = call.allocate(iota(call.result_shape().size()));
  const Operand keys = call.schedule.contiguous(call[1]);
  const auto kernel = wide ? uniform_kernel<double> : uniform_kernel<float>;
  call.schedule.launch(kernel(out.layout.numel(), keys.layout.numel()), {out, keys});
  return out;
}

}  // namespace tilecast

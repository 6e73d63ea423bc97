// Loading a model from bytes that may be anything, and running what loads.
#include "exercise.h"

#include <tilecast/tilecast.h>

#include <random>

#include "base/check.h"
#include "tensor/values.h"

namespace tilecast::fuzz {
namespace {

// A model may rightly be long or large, and these are how a user bounds that.
constexpr std::chrono::milliseconds kTimeout{100};
constexpr int64_t kMemoryLimit = 16 << 20;
constexpr int64_t kLargestInput = 1 << 16;

/// Its dynamic axes have size `dynamic`. Small whole numbers suit indices, sizes and floats alike.
Tensor input_for(const ValueInfo& info, int64_t dynamic, std::minstd_rand& random) {
  Dims shape;
  for (const Axis& axis : info.shape.value_or(std::vector<Axis>(2))) {
    shape.push_back(axis.size < 0 ? dynamic : axis.size);
  }
  const int64_t size = Layout::dense(shape).numel();
  check(size <= kLargestInput, "the input is too large to be worth the time");
  std::vector<int64_t> values(size);
  for (int64_t& value : values)
    value = static_cast<int64_t>(random() % (is_floating(info.dtype) ? 4 : 2));
  return from_integers(values, shape, info.dtype);
}

/// Returns whether any axis is dynamic, so that another run would differ.
bool run(const Model& model, int64_t dynamic, std::minstd_rand& random) {
  bool varies = false;
  try {
    NamedTensors inputs;
    for (const ValueInfo& info : model.inputs()) {
      varies = varies || !info.shape ||
               std::ranges::any_of(*info.shape, [](const Axis& axis) { return axis.size < 0; });
      inputs.emplace_back(info.name, input_for(info, dynamic, random));
    }
    model.run(inputs, {.timeout = kTimeout});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::timeout) return false;
  }
  return varies;
}

}  // namespace

void exercise(std::span<const std::byte> contents, LoadOptions options) {
  options.threads = 1;
  options.memory_limit = kMemoryLimit;
  std::optional<Model> model;
  try {
    model = load(contents, options);
  } catch (const Error&) {
    return;
  }
  std::minstd_rand random(contents.size());
  constexpr std::array<int64_t, 6> kSizes{0, 1, 2, 3, 8, 17};
  if (run(*model, 4, random)) run(*model, kSizes[contents.size() % kSizes.size()], random);
}

}  // namespace tilecast::fuzz

// Tensors above this size fail to allocate, which is an error. A container that asks for as much
// ends the process, and so counts as a fault.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=32:malloc_"
         "context_size=4";
}

extern "C" __attribute__((visibility("default"))) const char* __ubsan_default_options() {
  return "halt_on_error=1:print_stacktrace=1";
}

// The fuzzer of the .npy reader.
#include <sys/mman.h>
#include <tilecast/npy.h>
#include <tilecast/tilecast.h>
#include <unistd.h>

#include <cstdlib>

#include "mutator.h"

/// Half of the variants keep the header's length right while its text grows or shrinks.
std::string tilecast::fuzz::mutate_file(std::string_view file, std::string_view /*donor*/,
                                        unsigned seed) {
  constexpr std::size_t kTextAt = 10;
  const std::size_t end = file.find('}');
  if (seed % 2 == 0 || end == std::string_view::npos || end < kTextAt || file[6] != 1) {
    return mutate_bytes(file, file.size() + 64);
  }
  const std::string text = mutate_bytes(file.substr(kTextAt, end + 1 - kTextAt), end + 32);
  const std::string length{static_cast<char>(text.size() & 0xff),
                           static_cast<char>(text.size() >> 8)};
  return std::string(file.substr(0, kTextAt - 2)) + length + text +
         std::string(file.substr(end + 1));
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input.npy", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    std::abort();
  tilecast::Tensor tensor;
  try {
    tensor = tilecast::load_npy("/proc/self/fd/" + std::to_string(file));
  } catch (const tilecast::Error&) {
    return 0;
  }
  // This reads every element through the layout.
  tensor.to(tilecast::DType::float64).contiguous();
  return 0;
}

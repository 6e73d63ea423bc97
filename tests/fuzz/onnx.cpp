// The fuzzer of the ONNX reader, the compiler and all that they let through.
#include "exercise.h"
#include "mutator.h"

std::string tilecast::fuzz::mutate_file(std::string_view file, std::string_view donor,
                                        unsigned seed) {
  return mutate_message(file, donor, Coding::plain, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tilecast::LoadOptions options;
  options.optimize = size % 5 != 0;
  if (size % 5 == 1) options.precision = tilecast::Precision::fast;
  tilecast::fuzz::exercise(std::as_bytes(std::span(data, size)), options);
  return 0;
}

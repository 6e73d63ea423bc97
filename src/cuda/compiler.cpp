// From generated text to a function on the GPU, through NVRTC and Blaze.
#include "cuda/compiler.h"

#include <nvrtc.h>

#include <array>
#include <cstring>

#include "base/check.h"
#include "base/long_work.h"
#include "ops/blaze.h"

namespace tilecast::cuda {
namespace {

// Sizes and strides are arguments, so a model needs a few dozen kernels for all its shapes.
constexpr std::size_t kKernelsKept = 1024;

#include "cuda_headers.inc"

void check_status(nvrtcResult status, std::string_view function) {
  check_supported(status == NVRTC_SUCCESS, "{} failed: {}", function,
                  TC_FUNCTION(nvrtc, nvrtcGetErrorString)(status));
}

std::string machine_code(const std::string& text) {
  nvrtcProgram program = nullptr;
  TC_CALL(nvrtc, nvrtcCreateProgram, &program, text.c_str(), "kernel.cu", count(kHeaderNames),
          kHeaderTexts.data(), kHeaderNames.data());
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, TC_FUNCTION(nvrtc, nvrtcDestroyProgram));
  const std::string architecture = fmt::format("-arch=sm_{}", gpu().architecture);
  // Without contraction, a formula rounds as it does on the CPU.
  const std::array options{architecture.c_str(), "-std=c++17", "-default-device", "-fmad=false"};
  std::size_t size = 0;
  if (TC_TRY(nvrtc, nvrtcCompileProgram, program, count(options), options.data()) !=
      NVRTC_SUCCESS) {
    TC_CALL(nvrtc, nvrtcGetProgramLogSize, program, &size);
    std::string log(size, '\0');
    TC_CALL(nvrtc, nvrtcGetProgramLog, program, log.data());
    fail(ErrorKind::unsupported, "NVRTC could not compile a kernel: {}", log.c_str());
  }
  TC_CALL(nvrtc, nvrtcGetCUBINSize, program, &size);
  std::string code(size, '\0');
  TC_CALL(nvrtc, nvrtcGetCUBIN, program, code.data());
  return code;
}

/// Queued kernels may still be running from it.
void unload(CUmodule module) noexcept {
  try {
    accelerator().synchronize();
    TC_TRY(driver, cuModuleUnload, module);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver is gone, and the module too.
  }
}

}  // namespace

std::shared_ptr<const Compiled> compile(const std::string& name, const std::string& text,
                                        int shared_bytes) {
  static auto* const cache = new BlazeCache<Compiled>(kKernelsKept);
  std::vector<int64_t> key(text.size() / sizeof(int64_t) + 1);
  std::memcpy(key.data(), text.data(), text.size());
  return cache->get(key, [&] {
    const LongWork compiling;
    CUmodule module = nullptr;
    TC_CALL(driver, cuModuleLoadData, &module, machine_code(text).data());
    Compiled compiled{owned(module, unload)};
    TC_CALL(driver, cuModuleGetFunction, &compiled.function, module, name.c_str());
    if (shared_bytes > 0) {
      TC_CALL(driver, cuFuncSetAttribute, compiled.function,
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
    }
    return compiled;
  });
}

}  // namespace tilecast::cuda

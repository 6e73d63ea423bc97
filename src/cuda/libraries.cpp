// Loading NVIDIA's libraries, and starting the driver.
#include "cuda/libraries.h"

#include <cublas_api.h>
#include <cudnn_version.h>
#include <dlfcn.h>

#include <array>

#include "base/check.h"

namespace tilecast::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

Gpu start_driver() {
  const CUresult started = TC_FUNCTION(driver, cuInit)(0);
  check_supported(started != CUDA_ERROR_NO_DEVICE, "NVIDIA's driver finds no GPU");
  check_status(started, "cuInit");
  int version = 0;
  check_status(TC_FUNCTION(driver, cuDriverGetVersion)(&version), "cuDriverGetVersion");
  check_supported(version / 1000 >= CUDA_VERSION / 1000,
                  "NVIDIA's driver supports CUDA {}, but this build needs CUDA {}", version / 1000,
                  CUDA_VERSION / 1000);
  Gpu found{};
  check_status(TC_FUNCTION(driver, cuDeviceGet)(&found.device, 0), "cuDeviceGet");
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    check_status(TC_FUNCTION(driver, cuDeviceGetAttribute)(&value, name, found.device),
                 "cuDeviceGetAttribute");
    return value;
  };
  found.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                       attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  check_supported(found.architecture >= kOldestArchitecture,
                  "the GPU is of architecture sm_{}, but sm_{} or later is needed",
                  found.architecture, kOldestArchitecture);
  found.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  found.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  check_status(TC_FUNCTION(driver, cuDevicePrimaryCtxRetain)(&found.context, found.device),
               "cuDevicePrimaryCtxRetain");
  return found;
}

}  // namespace

void* find_function(Vendor library, const char* name) {
  struct File {
    std::string_view title, stem;
    int version;
  };
  constexpr std::array<File, 4> kFiles{{{"NVIDIA's driver", "cuda", 1},
                                        {"NVRTC", "nvrtc", CUDA_VERSION / 1000},
                                        {"cuBLASLt", "cublasLt", CUBLAS_VER_MAJOR},
                                        {"cuDNN", "cudnn", CUDNN_MAJOR}}};
  const auto& [title, stem, version] = kFiles[static_cast<std::size_t>(library)];
  void* handle = dlopen(fmt::format("lib{}.so.{}", stem, version).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) {
    fail(ErrorKind::unsupported, "device \"cuda\" needs {}, which is missing or too old: {}", title,
         dlerror());
  }
  return function;
}

void check_status(CUresult status, std::string_view function) {
  if (status == CUDA_SUCCESS) return;
  const char* text = "unknown error";
  TC_FUNCTION(driver, cuGetErrorString)(status, &text);
  fail(status == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::memory : ErrorKind::unsupported,
       "the GPU's {} failed: {}{}", function, text != nullptr ? text : "unknown error",
       status == CUDA_ERROR_NOT_INITIALIZED ? " (CUDA does not work after a fork)" : "");
}

const Gpu& gpu() {
  static const Gpu started = start_driver();
  return started;
}

InContext::InContext() {
  CUcontext ours = gpu().context;
  CUcontext current = nullptr;
  check_status(TC_FUNCTION(driver, cuCtxGetCurrent)(&current), "cuCtxGetCurrent");
  pushed_ = current != ours;
  if (pushed_) check_status(TC_FUNCTION(driver, cuCtxPushCurrent)(ours), "cuCtxPushCurrent");
}

InContext::~InContext() {
  static auto* const pop = TC_FUNCTION(driver, cuCtxPopCurrent);
  CUcontext ours = nullptr;
  if (pushed_) pop(&ours);
}

}  // namespace tilecast::cuda

// NVIDIA's libraries. Each is loaded when it is first called, so that a program which never uses
// the GPU starts at once, and runs where they are missing.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string_view>

namespace tilecast::cuda {

enum class Vendor : std::uint8_t { driver, nvrtc, cublas, cudnn };

/// Throws an error that names the library if that cannot be loaded, or lacks the function.
void* find_function(Vendor library, const char* name);

/// Throws unless the driver's `function` succeeded.
void check_status(CUresult status, std::string_view function);

/// What is known of the GPU.
struct Gpu {
  CUdevice device;
  CUcontext context;  ///< The primary one, which other libraries share.
  int architecture;   ///< As in sm_90.
  int multiprocessors;
  int shared_bytes;  ///< The most for one block.
};

/// Starts the driver, or throws an error that says why it cannot.
const Gpu& gpu();

/// Makes the GPU's context this thread's for a scope.
class InContext {
 public:
  InContext();
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  bool pushed_;
};

}  // namespace tilecast::cuda

// The headers rename some functions by macro, which the second step expands.
#define TC_QUOTED(name) #name
#define TC_FUNCTION(library, function)                                          \
  [] {                                                                          \
    static auto* const found = reinterpret_cast<decltype(&(function))>(         \
        ::tilecast::cuda::find_function(Vendor::library, TC_QUOTED(function))); \
    return found;                                                               \
  }()

/// Calls a function of `library` in the GPU's context, and gives its status.
#define TC_TRY(library, function, ...) (InContext(), TC_FUNCTION(library, function)(__VA_ARGS__))
/// The same, but throws unless it succeeds.
#define TC_CALL(library, function, ...) \
  check_status(TC_TRY(library, function, __VA_ARGS__), #function)

// From generated text to a function on the GPU, through NVRTC and Blaze.
#pragma once

#include <string>

#include "cuda/launch.h"

namespace tilecast::cuda {

struct Compiled {
  Owned<CUmodule> module;
  CUfunction function;
};

/// The kernel `name` of `text`, which may include the .cuh files of this folder. It may take up to
/// `shared_bytes` of dynamic shared memory, which must follow from the text.
std::shared_ptr<const Compiled> compile(const std::string& name, const std::string& text,
                                        int shared_bytes);

}  // namespace tilecast::cuda

// NumPy's .npy files.
#pragma once

#include <tilecast/tensor.h>

#include <filesystem>

namespace tilecast {

/// Reads any header version, either byte order, and C or Fortran order.
Tensor load_npy(const std::filesystem::path& path);

/// Replaces the file in one step. NumPy has no bfloat16, so that is refused.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace tilecast

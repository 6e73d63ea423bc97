// The most that a model may ask for. docs/limits.md states these; kMaxRank is public, in dims.h.
#pragma once

#include <cstdint>

namespace tilecast {

/// Of a tensor, so 8 TiB of the widest dtype. The work of a product of two then fits in 64 bits.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;

/// Of a file's graph, of that with its functions and bodies expanded, and of the graph that it
/// becomes, where inputs and constants count too.
inline constexpr std::int64_t kMaxNodes = 1'000'000;

/// Of functions and bodies within each other.
inline constexpr int kMaxNesting = 100;

/// Of one ONNX node. The work for a Split grows with the square of its outputs.
inline constexpr std::int64_t kMaxNodeOutputs = 16'384;
inline constexpr std::int64_t kMaxAttributes = 256;

/// Of a window's span, stride, dilation or padding on one axis.
inline constexpr std::int64_t kMaxWindow = std::int64_t{1} << 31;

/// Of the positions and weights that one operator lists while it is planned.
inline constexpr std::int64_t kMaxTableBytes = std::int64_t{4} << 30;

/// Loading may move this many bytes to compute constants, and so many more for each byte of
/// weights. What is left over is computed in each run.
inline constexpr std::int64_t kFoldingBytes = std::int64_t{512} << 20;
inline constexpr std::int64_t kFoldingPerWeightByte = 128;

}  // namespace tilecast

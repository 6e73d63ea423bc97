// Exact products of bytes on AVX2, through an instruction that saturates.
//
// vpmaddubsw adds two products of bytes in int16. Whether that can overflow depends on the weights
// alone: it cannot if the positive ones add up to 128 at most, and the negative ones too. So each
// pass first sorts its rows of B, in strips of eight columns. Two rows that meet this rule together
// share one widening to int32, and a row that fails it becomes two, of its even and its odd bytes.
#pragma once

#include <optional>

#include "kernels/narrow_weights.h"

namespace tilecast {

/// The size of what `widen` makes of `rows` of one panel, in words.
int64_t byte_strip_words(int64_t rows);

/// The microkernel is like `microkernel_bytes(Combine::dot)`, but reads only what `widen` writes.
/// Nothing unless the CPU has AVX2 and lacks VNNI.
std::optional<NarrowKernels> byte_strip_kernels();

}  // namespace tilecast

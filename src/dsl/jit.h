// Blaze's JIT: element expressions as vector C++, built by the system's compiler and cached.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/tile_compiler.h"

namespace tilecast::dsl {

/// A whole translation unit. It is made from numbers alone, so no user's text is ever in it.
struct JitSource {
  std::string text;
  std::vector<int> tiles = {};  ///< The jobs that it has a function for: tile0, tile1 and so on.
  /// The interpreter's steps that it calls, for the rare arguments that need the C library.
  std::vector<StepFunction> steps = {};
};

JitSource jit_source(std::span<const TileJob> jobs);

/// Throws unless there is a C++ compiler.
void expect_compiler();

/// A TileCompiler. It looks in memory, then in the user's cache folder, and then compiles.
std::vector<TileFunction> compile_tiles(std::span<const TileJob> jobs);

}  // namespace tilecast::dsl

// One kernel for reductions along an axis and the element work before, between and after them.
#pragma once

#include "kernels/fold_passes.h"
#include "kernels/tile_compiler.h"

namespace tilecast {

struct FoldWork {
  FoldFormula formula;
  /// Of the output and then each input, with lines along their last axis. All have one shape, but
  /// that the output's lines may have one element.
  std::vector<Layout> layouts;
  std::vector<DType> dtypes;
  bool abreast = false;  ///< Whether vectors run across neighbouring lines, and not along one.
  int64_t stretch = 0;   ///< How many elements of a line to take at a time; 0 to choose.
  Tiling tiling;         ///< Of the other axes.
  TileCompiler compiler = nullptr;
};

Kernel fold_kernel(const FoldWork& work);

}  // namespace tilecast

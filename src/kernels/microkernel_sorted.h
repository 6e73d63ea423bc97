// Exact products of bytes on AVX2, through an instruction that saturates.
//
// vpmaddubsw adds two products of bytes in int16. Whether a sum of such products can overflow
// depends on the weights alone: it cannot if the positive ones add up to 128 at most, and the
// negative ones too. So each pass first sorts the rows of each panel of B. Four rows that meet this
// rule together share one widening to int32, and a row that fails it is widened before multiplying.
#pragma once

#include "kernels/microkernel.h"
#include "kernels/window_rows.h"

namespace tilecast {

struct SortedPanel {
  /// The numbers of rows. The spare entry is for writing before knowing whether to keep it.
  struct List {
    int64_t size;
    std::array<std::uint16_t, WindowRows::kMaxDepth + 1> rows;
  };

  const float* weights;
  List fours;  ///< The first of each.
  List singles;
  List large;
};

struct SortedKernels {
  /// Sorts the first `rows` of each panel of a tile's B.
  void (*sort)(SortedPanel* panels, const Tile& tile, int64_t rows) = nullptr;
  /// As `microkernel_bytes(Combine::dot)`, for a tile whose `b` points at those SortedPanels.
  Microkernel microkernel = nullptr;
};

/// Both are null unless the CPU has AVX2 and lacks VNNI.
SortedKernels sorted_kernels();

}  // namespace tilecast

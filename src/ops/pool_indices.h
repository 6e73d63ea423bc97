// Where max pooling finds its results.
#pragma once

#include "ops/pool.h"

namespace tilecast {

/// The int64 position of each window's first maximum or NaN, counted over the whole input in
/// row-major order. The result is channels-last.
struct PoolIndices {
  static constexpr std::string_view kName = "PoolIndices";
  Pool pool;
  bool column_major = false;  ///< Whether the first spatial axis counts fastest.

  void attributes(Attributes& visit) {
    pool.attributes(visit);
    visit("column_major", column_major);
  }
  void infer(Inference& in) const {
    in.set_dtype(DType::int64);
    pool.infer(in);
  }
  Operand prepare(Call& call) const;
  static Dims wish(int /*input*/, int rank, const Dims& /*order*/) { return channels_last(rank); }
};

}  // namespace tilecast

// Products in pairs, by Winograd's inner product:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// A pair trades a multiply-add for two additions, and its last two terms are summed once for each
// row and each column. Pairing the first two of every three words keeps two multipliers and two
// separate adders equally busy. The weights stay as they are.
//
// With int16 the result is the plain one, provided that no sum of two values overflows. With
// float32 a row is first scaled to the size of the weights, and every other pair is subtracted so
// that the terms of positive values cancel. The rounding error is then like the plain one, provided
// that neither operand is sparse or uneven. Rows and panels that break these provisos are unfit,
// and are multiplied plainly.
#pragma once

#include "kernels/microkernel.h"
#include "kernels/quantize.h"

namespace tilecast {

/// Three rows of B and the sums of six rows of A fill AVX-512's registers at this width.
inline constexpr int64_t kPairedColumns = 3 * kPanel;
/// A staged row of A starts this many words after its header. That starts with the corrections, and
/// ends with the address of the row as it was, and whether it is fit.
inline constexpr int64_t kStagedHeader = kPanel, kOriginal = -4, kRowFit = -1;
/// The largest int16 weight that can be paired. Activations have the rest of the range.
inline constexpr int kLargestPairedWeight = 12287;
inline constexpr int kLargestPairedValue = kLargestStep - kLargestPairedWeight;

/// Passes cut the depth at multiples of this.
constexpr int64_t paired_pass_unit(bool int16) { return int16 ? kQuantBlockWords : 3 * kPanel; }

/// What is known of the weights of one pass.
template <class Float>
struct SurveyOf {
  /// The size of a typical float32 weight, and how much each row counts in a typical column.
  static constexpr int64_t kTypical = 0, kImportance = kPanel, kMostDepth = 784;
  /// From here on, a record for each panel: whether it is fit, and its corrections. With int16
  /// there are some for each block, and with float32 the size of each column follows.
  static constexpr int64_t kRecords = kImportance + kMostDepth;
  static constexpr int64_t kFit = 0, kCorrections = kPanel, kSizes = 2 * kPanel, kMostBlocks = 6;

  Float* data;
  bool int16;

  static constexpr int64_t record_size(bool int16) {
    return kCorrections + (int16 ? kMostBlocks : 2) * kPanel;
  }
  static constexpr int64_t size(bool int16, int64_t columns) {
    return kRecords + ceil_div(columns, kPanel) * record_size(int16);
  }
  static SurveyOf of_pass(Float* all, bool int16, int64_t columns, int64_t pass) {
    return {all + pass * size(int16, columns), int16};
  }
  Float* record(int64_t panel) const { return data + kRecords + panel * record_size(int16); }
};
using Survey = SurveyOf<const float>;

/// Whether weights of this size gain from pairs on this CPU. The rest is only for those that do.
bool pairs_gain(int64_t depth, int64_t columns);

/// Rows of A in one pass, and where their staged form goes.
struct Staging {
  float* out;
  int64_t pitch;
  const float* in;
  int64_t stride, rows, depth, int16_depth;
};
void stage_for_pairs(const Staging& staging, const Survey& survey);

/// For evenly spaced staged rows, with one tap and `Tile::survey`.
Microkernel microkernel_pairs(bool int16);
/// Its part for one tile of int16 that is all fit, and at most kPairedColumns wide.
Microkernel microkernel_fit_int16();

}  // namespace tilecast

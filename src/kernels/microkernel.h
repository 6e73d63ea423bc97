// The matrix microkernel: a few rows of a product, held in registers from start to finish.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/integers.h"

namespace tilecast {

/// Packed weights are panels of this many columns, each row of a panel one cache line.
inline constexpr int64_t kPanel = 16;
/// Six rows of four AVX-512 vectors take 24 of 32 registers; of two AVX2 vectors, 12 of 16.
inline constexpr int64_t kTileRows = 6;
/// The widest tile of any target.
inline constexpr int64_t kTileColumns = 64;

/// How a row of A and a column of B make one result.
enum class Combine : std::uint8_t {
  dot,        ///< The sum over taps and depth of A[tap][k] * B[tap, k][column].
  depthwise,  ///< The sum over taps of A[tap][column] * B[tap][column].
  maximum,    ///< The maximum over taps of A[tap][column].
};

struct WeightFormat;

struct Addend {
  const float* data = nullptr;
  int64_t row_stride = 0;
};

struct Tile {
  static constexpr int64_t kNoOffset = 0;

  int64_t rows;  ///< At most kTileRows.
  int64_t columns;
  /// So many tiles, one below the other. The rows of A of each lie `a_advance` after the last's.
  /// Only the dot products of float32, int16 and bytes take more than one.
  int64_t repeats = 1;
  int64_t a_advance = 0;

  /// Row r of A starts, for each tap, at a[tap * a_tap_step + r] + tap_offsets[tap].
  const float* const* a;
  int64_t a_tap_step = 0;
  const int64_t* tap_offsets = &kNoOffset;
  int64_t taps = 1;
  int64_t depth;
  int64_t int16_depth = 0;  ///< The part of `depth` that is blocks of int16.
  int64_t a_stride = 1;     ///< Between the `depth` elements of a tap.

  const float* b;
  int64_t panel_stride;
  const WeightFormat* weights = nullptr;  ///< Of B, for the microkernel of codes.
  const float* survey = nullptr;  ///< The record of B's first panel, for a product in pairs.
  /// Panels like B's to prefetch, of which each row of B covers `ahead_step` floats. Tiles of
  /// several panels may take one each in turn, and go so many times as fast.
  const float* ahead;
  int64_t ahead_step = 0;
  int64_t turn = 0;  ///< How many tiles of this B came before.

  float* c;
  int64_t c_stride;
  /// Added to the result in order, up to the first that is null; a maximum takes them in as
  /// further taps. They may be C itself.
  std::array<Addend, 2> addends;
  bool fetches_c = false;  ///< Whether C and the addends are worth prefetching.
  bool clamps = false;
  float low;
  float high;
};

/// The `ahead_step` with which `tiles` of so many steps each prefetch `words` of every panel.
constexpr int64_t ahead_step_for(int64_t words, int64_t tiles, int64_t steps) {
  constexpr int64_t kTurns = kTileColumns / kPanel;
  return std::min(kPanel,
                  ceil_div(words, (tiles < kTurns ? tiles : tiles - tiles % kTurns) * steps));
}

using Microkernel = void (*)(const Tile&);

Microkernel microkernel(Combine combine);
/// The dot product of rows in the form of kernels/quantize.h, which must have a stride of 1.
Microkernel microkernel_int16();
/// Whether that is faster than float32 on this CPU.
bool int16_gains();

/// For A of unsigned bytes, four to each of its words. The dot product takes words of four signed
/// bytes of B, and the depthwise form an int32 for each column. Both store int32 sums in whole
/// panels. A maximum is of each byte of a word. The only addend may be C itself, and none clamps.
Microkernel microkernel_bytes(Combine combine);

}  // namespace tilecast

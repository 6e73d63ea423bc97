// The microkernels for unsigned bytes of A and signed bytes of B. No step of theirs saturates.
#include <cstring>

#include "kernels/microkernel.h"
#include "kernels/targets.h"
#include "kernels/window_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/microkernel_bytes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bytes-inl.h"
#include "kernels/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

struct ByteWords {
  using Sum = Ints;
  static constexpr int64_t kRowWords = kPanel;
  static constexpr bool kEveryWidth = false;

  static HWY_INLINE Ints whole_value(const float* word) {
    std::int32_t bits = 0;
    std::memcpy(&bits, word, sizeof bits);
    return hn::Set(kInts, bits);
  }

  static HWY_INLINE void put(Ints sum, float* to, bool adds) {
    HWY_NAMESPACE::store(as_floats(adds ? sum + as_ints(load(to)) : sum), to);
  }

  template <std::size_t kRows, std::size_t kVectors>
  static HWY_INLINE void store(const std::array<std::array<Ints, kVectors>, kRows>& sums,
                               const Tile& tile, Spot spot) {
    const bool adds = tile.addends[0].data != nullptr;
    const int64_t stride = tile.c_stride;
    float* const c = spot.in(tile.c, stride);
    TC_UNROLL
    for (std::size_t i = 0; i < kRows * kVectors; ++i) {
      put(sums[i / kVectors][i % kVectors], c + i / kVectors * stride + i % kVectors * kLanes,
          adds);
    }
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// All four bytes of a word in one instruction, whose intrinsic Highway's targets do not enable.
struct Vnni : ByteWords {
  static constexpr int kParts = 1;

  static HWY_INLINE Ints weights(const float* row, int64_t lane, int /*part*/) {
    return as_ints(load(row + lane));
  }
  static HWY_INLINE Ints value(const float* word, int /*part*/) { return whole_value(word); }
  static HWY_INLINE Ints add(Ints sum, Ints value, Ints weights) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(value.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(value.raw), "x"(weights.raw));
#endif
    return sum;
  }
};

void run_vnni(const Tile& tile) { Dots<Vnni>::run(tile); }

/// The even bytes and then the odd ones, as int16. vpmaddubsw would take all four, but saturates.
struct Widened : ByteWords {
  static constexpr int kParts = 2;
  static constexpr hn::Repartition<std::int16_t, IntTag> kShorts{};
  static constexpr hn::Repartition<std::uint16_t, IntTag> kUnsigned{};

  static HWY_INLINE Ints weights(const float* row, int64_t lane, int part) {
    const auto pairs = hn::BitCast(kShorts, load(row + lane));
    return hn::BitCast(kInts, hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  static HWY_INLINE Ints value(const float* word, int part) {
    asm volatile("" : "+r"(word));  // Loads it for each part, as no register can keep it.
    const auto pairs = hn::BitCast(kUnsigned, whole_value(word));
    return hn::BitCast(kInts,
                       part == 0 ? pairs & hn::Set(kUnsigned, 0xff) : hn::ShiftRight<8>(pairs));
  }
  static HWY_INLINE Ints add(Ints sum, Ints value, Ints weights) {
#if HWY_TARGET == HWY_AVX3
    sum = sum + Ints{_mm512_madd_epi16(value.raw, weights.raw)};
#else
    sum = sum + Ints{_mm256_madd_epi16(value.raw, weights.raw)};
#endif
    asm("" : "+v"(sum.raw));  // Keeps GCC from moving the sums between registers.
    return sum;
  }
};
#else
/// One byte of a word at a time, as int32.
struct Widened : ByteWords {
  static constexpr int kParts = 4;

  static HWY_INLINE Ints weights(const float* row, int64_t lane, int part) {
    return hn::ShiftRight<24>(hn::ShiftLeftSame(as_ints(load(row + lane)), 24 - 8 * part));
  }
  static HWY_INLINE Ints value(const float* word, int part) {
    return hn::Set(kInts, reinterpret_cast<const std::uint8_t*>(word)[part]);
  }
  static HWY_INLINE Ints add(Ints sum, Ints value, Ints weights) { return sum + value * weights; }
};
#endif

// AVX-512 without VNNI takes the AVX2 kernel, unless AVX-512 is all that is built.
#if HWY_TARGET != HWY_AVX3 || HWY_TARGET == HWY_STATIC_TARGET
void run_widened(const Tile& tile) { Dots<Widened>::run(tile); }
#endif

/// Where row `r` of a tap starts. Rows beyond the tile repeat its last, so that loops unroll.
HWY_INLINE const std::uint8_t* tap_bytes(const Tile& tile, int64_t tap, int64_t r) {
  return reinterpret_cast<const std::uint8_t*>(
      tile.a[tap * tile.a_tap_step + std::min(r, tile.rows - 1)] + tile.tap_offsets[tap]);
}

void run_depthwise(const Tile& tile) {
  std::array<std::array<const std::uint8_t*, kTileRows>, WindowRows::kMaxTaps> starts;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    for (int r = 0; r < kTileRows; ++r) starts[tap][r] = tap_bytes(tile, tap, r);
  }
  const bool adds = tile.addends[0].data != nullptr;
  const int64_t stride = tile.c_stride;
  float* const c = tile.c;
  for_each_place(tile.columns, [&](auto place) HWY_ATTR {
    const float* b = tile.b + place.at / kPanel * tile.panel_stride + place.at % kPanel;
    std::array<Ints, kTileRows> sums;
    sums.fill(hn::Zero(kInts));
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const Ints weights = as_ints(load(b + tap * kPanel));
      TC_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        sums[r] = Widened::add(sums[r], load_bytes(starts[tap][r], place), weights);
      }
    }
    TC_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      if (r < tile.rows) ByteWords::put(sums[r], c + r * stride + place.at, adds);
    }
  });
}

HWY_INLINE F larger_bytes(F a, F b) {
#if HWY_TARGET == HWY_SCALAR
  auto four = std::bit_cast<std::array<std::uint8_t, 4>>(a.raw);
  std::ranges::transform(four, std::bit_cast<decltype(four)>(b.raw), four.begin(),
                         std::ranges::max);
  return splat(std::bit_cast<float>(four));
#else
  const hn::Repartition<std::uint8_t, IntTag> bytes;
  return hn::BitCast(kFloats, hn::Max(hn::BitCast(bytes, a), hn::BitCast(bytes, b)));
#endif
}

void run_maximum(const Tile& tile) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    float* c = tile.c + r * tile.c_stride;
    for_each_place(tile.columns, [&](auto place) HWY_ATTR {
      F most = tile.addends[0].data != nullptr ? place.load(c) : splat(0);
      for (int64_t tap = 0; tap < tile.taps; ++tap) {
        most =
            larger_bytes(most, place.load(reinterpret_cast<const float*>(tap_bytes(tile, tap, r))));
      }
      place.store(most, c);
    });
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Microkernel microkernel_bytes(Combine combine) {
  if (combine == Combine::depthwise) return TC_DISPATCH(run_depthwise);
  if (combine == Combine::maximum) return TC_DISPATCH(run_maximum);
  const Microkernel widened =
      choose_target(&HWY_STATIC_DISPATCH(run_widened), HWY_CHOOSE_AVX2(run_widened), nullptr);
  return cpu().vnni ? choose_target(widened, HWY_CHOOSE_AVX2(run_vnni), HWY_CHOOSE_AVX3(run_vnni))
                    : widened;
}

}  // namespace tilecast
#endif

// The microkernels for unsigned bytes of A and signed bytes of B. No step of theirs saturates.
#include <cstring>

#include "kernels/microkernel.h"
#include "kernels/targets.h"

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

  template <std::size_t kRows, std::size_t kVectors>
  static HWY_INLINE void store(std::array<std::array<Ints, kVectors>, kRows>& sums,
                               const Tile& tile, Spot spot) {
    const auto each = [&, stride = tile.c_stride, c = tile.c](const auto& visit) HWY_ATTR {
      float* row = spot.in(c, stride);
      TC_UNROLL
      for (std::size_t r = 0; r < kRows; ++r, row += stride) {
        asm volatile("" : "+r"(row));  // Keeps GCC from working out every address beforehand.
        TC_UNROLL
        for (std::size_t v = 0; v < kVectors; ++v) visit(sums[r][v], row + v * kLanes);
      }
    };
    if (tile.addends[0].data != nullptr) {
      each([](Ints& sum, float* at) HWY_ATTR { sum = sum + as_ints(load(at)); });
    }
    each([](Ints& sum, float* at) HWY_ATTR { HWY_NAMESPACE::store(as_floats(sum), at); });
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

/// Both halves of a word in one instruction.
struct VnniShorts {
  static HWY_INLINE Ints add(Ints sum, Ints value, Ints weights) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(value.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(value.raw), "x"(weights.raw));
#endif
    return sum;
  }
};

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

/// Where row `r` of a tap starts.
HWY_INLINE const std::uint8_t* tap_bytes(const Tile& tile, int64_t tap, int64_t r) {
  return reinterpret_cast<const std::uint8_t*>(tile.a[tap * tile.a_tap_step + r] +
                                               tile.tap_offsets[tap]);
}

/// The rows from `first` on. A byte and its weight each have a word of their own.
template <class Words, int kRows>
HWY_INLINE void run_depthwise_rows(const Tile& tile, int64_t first) {
  for_each_place(tile.columns, [&](auto place) HWY_ATTR {
    const float* b = tile.b + place.at / kPanel * tile.panel_stride + place.at % kPanel;
    std::array<std::array<Ints, 1>, kRows> sums;
    sums.fill({hn::Zero(kInts)});
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const Ints weights = as_ints(load(b + tap * kPanel));
      TC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Ints values = load_bytes(tap_bytes(tile, tap, first + r), place);
        sums[r][0] = Words::add(sums[r][0], values, weights);
      }
    }
    ByteWords::store(sums, tile, {first, place.at});
  });
}

template <class Words>
HWY_FLATTEN void run_depthwise(const Tile& tile) {
  if (tile.rows == kTileRows) {
    run_depthwise_rows<Words, kTileRows>(tile, 0);
    return;
  }
  for (int64_t r = 0; r < tile.rows; ++r) run_depthwise_rows<Words, 1>(tile, r);
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
void run_vnni(const Tile& tile) { Dots<Vnni>::run(tile); }
void run_depthwise_vnni(const Tile& tile) { run_depthwise<VnniShorts>(tile); }
#endif

// AVX-512 without VNNI takes the AVX2 kernels, unless AVX-512 is all that is built.
#if HWY_TARGET != HWY_AVX3 || HWY_TARGET == HWY_STATIC_TARGET
void run_widened(const Tile& tile) { Dots<Widened>::run(tile); }
void run_depthwise_widened(const Tile& tile) { run_depthwise<Widened>(tile); }
#endif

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
  if (combine == Combine::maximum) return TC_DISPATCH(run_maximum);
  const auto choose = [](Microkernel baseline, Microkernel avx2, Microkernel avx2_vnni,
                         Microkernel avx512_vnni) {
    const Microkernel widened = choose_target(baseline, avx2, nullptr);
    return cpu().vnni ? choose_target(widened, avx2_vnni, avx512_vnni) : widened;
  };
  if (combine == Combine::depthwise) {
    return choose(&HWY_STATIC_DISPATCH(run_depthwise_widened),
                  HWY_CHOOSE_AVX2(run_depthwise_widened), HWY_CHOOSE_AVX2(run_depthwise_vnni),
                  HWY_CHOOSE_AVX3(run_depthwise_vnni));
  }
  return choose(&HWY_STATIC_DISPATCH(run_widened), HWY_CHOOSE_AVX2(run_widened),
                HWY_CHOOSE_AVX2(run_vnni), HWY_CHOOSE_AVX3(run_vnni));
}

}  // namespace tilecast
#endif

// Moving elements between any two layouts.
#include "kernels/copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/visit_dtype.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

template <class T>
void copy_elements(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  const int64_t to_step = to.column_stride;
  const int64_t from_step = from.column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    T* out = to.as<T>() + row * to.row_stride;
    const T* in = from.as<T>() + row * from.row_stride;
    for (int64_t i = 0; i < columns; ++i) out[i * to_step] = in[i * from_step];
  }
}

/// The same for contiguous rows from a step that the compiler can make shuffles of.
template <class T, int64_t kStep>
void copy_stepped(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* __restrict out = to.as<T>() + row * to.row_stride;
    const T* __restrict in = from.as<T>() + row * from.row_stride;
    int64_t i = 0;
    if constexpr (kStep == 3 && sizeof(T) == 1) {
      // One colour of a picture. No load may pass the last element, so that goes by itself.
      const hn::ScalableTag<T> d;
      const int64_t last = columns - 1 - static_cast<int64_t>(hn::Lanes(d));
      for (; last >= 0 && i < columns - 1; i += hn::Lanes(d)) {
        i = std::min(i, last);
        std::array<hn::Vec<decltype(d)>, 3> colours;
        hn::LoadInterleaved3(d, in + 3 * i, colours[0], colours[1], colours[2]);
        hn::StoreU(colours[0], d, out + i);
      }
    }
    for (; i < columns; ++i) out[i] = in[i * kStep];
  }
}

/// Weaves a few contiguous columns, such as colour planes, into rows without gaps.
template <class T, int64_t kColumns>
void interleave(const Plane& to, const Plane& from, int64_t rows) {
  T* __restrict out = to.as<T>();
  const T* __restrict in = from.as<T>();
  const int64_t pitch = from.column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < kColumns; ++i) out[row * kColumns + i] = in[i * pitch + row];
  }
}

template <int64_t kChunk>
void copy_short_rows(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
                     int64_t rows, int64_t bytes) {
  for (int64_t row = 0; row < rows; ++row, to += to_pitch, from += from_pitch) {
    copy_short<kChunk>(to, from, bytes);
  }
}

void copy_rows(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
               int64_t rows, int64_t bytes) {
  if (bytes > 1024) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * to_pitch, from + row * from_pitch, bytes);
    }
    return;
  }
  const auto copy = bytes >= 64   ? copy_short_rows<64>
                    : bytes >= 16 ? copy_short_rows<16>
                    : bytes >= 4  ? copy_short_rows<4>
                                  : copy_short_rows<1>;
  copy(to, to_pitch, from, from_pitch, rows, bytes);
}

int64_t to_next_line(const std::byte* address) {
  return -reinterpret_cast<std::intptr_t>(address) & (kCacheLine - 1);
}

bool starts_rows_on_lines(const Plane& plane, int64_t size) {
  return to_next_line(plane.data) == 0 && plane.row_stride * size % kCacheLine == 0;
}

void stream_rows(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t size) {
  // The hardware's prefetcher has not caught on before a row of this length ends.
  constexpr int64_t kShortRow = 2048;
  const int64_t bytes = columns * size;
  if (bytes < 8 * kCacheLine && (bytes % kCacheLine != 0 || !starts_rows_on_lines(to, size))) {
    copy_rows(to.data, to.row_stride * size, from.data, from.row_stride * size, rows, bytes);
    return;
  }
  const int64_t ahead = bytes < kShortRow ? 2 * kShortRow / bytes * from.row_stride * size : 0;
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* out = to.from(row, 0, size).data;
    const std::byte* in = from.from(row, 0, size).data;
    int64_t at = to_next_line(out);
    if (at > 0) std::memcpy(out, in, at);
    for (; at + kCacheLine <= bytes; at += kCacheLine) {
      if (ahead != 0) prefetch(in + at, ahead);
      for (int64_t i = 0; i < kCacheLine / 4; i += kLanes) {
        const hn::RebindToUnsigned<FloatTag> d;
        hn::Vec<decltype(d)> bits;
        std::memcpy(static_cast<void*>(&bits), in + at + 4 * i, sizeof bits);
        hn::Stream(bits, d, reinterpret_cast<std::uint32_t*>(out + at) + i);
      }
    }
    if (at < bytes) std::memcpy(out + at, in + at, bytes - at);
  }
}

#if HWY_TARGET != HWY_SCALAR

/// A vector whose 16-byte blocks come from `from`, `from + step` and so on.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t step) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(T) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * step, step),
                       load_blocks(half, from, step));
  }
}

/// Makes kSide rows of one vector each. log2(kSide) perfect shuffles transpose
/// every 16-byte block, and the loads have put the blocks in their places.
template <class D, class T>
HWY_INLINE auto transpose_block(D d, const T* from, int64_t from_pitch) {
  constexpr int kSide = 16 / sizeof(T);
  std::array<hn::Vec<D>, kSide> rows;
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    rows[i] = load_blocks(d, from + i * from_pitch, kSide * from_pitch);
  }
#pragma GCC unroll 4
  for (int stage = 1; stage < kSide; stage *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
    }
  }
  return rows;
}

/// A block reads a quarter of a line from each of `width` columns, so it asks for the later lines
/// of a quarter of them. Prefetches that come in longer bursts are dropped.
template <class T>
HWY_INLINE void prefetch_share(const T* from, int64_t pitch, int64_t row, int64_t width,
                               int64_t ahead) {
  const int64_t share = std::max<int64_t>(width / 4, 1);
  const T* first = from + row + row * sizeof(T) / 16 % (width / share) * share * pitch;
  for (int64_t i = 0; i < share; ++i) prefetch(first + i * pitch, ahead);
}

/// `transpose` around the caches, for rows of whole cache lines.
template <class T>
void stream_transposed(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                       int64_t ahead) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWidth = hn::MaxLanes(hn::ScalableTag<T>());
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  const int64_t to_pitch = to.row_stride;
  const int64_t from_pitch = from.column_stride;
  for (int64_t column = 0; column < columns; column += kLine) {
    T* out = to.as<T>() + column;
    const T* in = from.as<T>() + column * from_pitch;
    for (int64_t i = 0; i < rows; i += kSide) {
      const int64_t row = std::min(i, rows - kSide);
      prefetch_share(in, from_pitch, i, kLine, ahead);
      std::array<std::array<hn::Vec<decltype(d)>, kSide>, kLine / kWidth> blocks;
#pragma GCC unroll 4
      for (int64_t b = 0; b < kLine / kWidth; ++b) {
        blocks[b] = transpose_block(d, in + b * kWidth * from_pitch + row, from_pitch);
      }
#pragma GCC unroll 64
      for (int64_t v = 0; v < kSide * int64_t{std::tuple_size_v<decltype(blocks)>}; ++v) {
        const auto [r, b] = std::pair{v / count(blocks), v % count(blocks)};
        hn::Stream(blocks[b][r], d, out + (row + r) * to_pitch + b * kWidth);
      }
    }
  }
}

/// For `to` contiguous along columns and `from` along rows. The last blocks overlap their
/// neighbours. Returns false if the plane is smaller than any block.
template <class T, class D = hn::ScalableTag<T>>
bool transpose(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t ahead) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWidth = hn::MaxLanes(D());
  if constexpr (kWidth > kSide) {
    if (columns < kWidth) return transpose<T, hn::Half<D>>(to, from, rows, columns, ahead);
  }
  if (rows < kSide || columns < kWidth) return false;
  const int64_t to_pitch = to.row_stride;
  const int64_t from_pitch = from.column_stride;
  for (int64_t j = 0; j < columns; j += kWidth) {
    const int64_t column = std::min(j, columns - kWidth);
    T* out = to.as<T>() + column;
    const T* in = from.as<T>() + column * from_pitch;
    for (int64_t i = 0; i < rows; i += kSide) {
      const int64_t row = std::min(i, rows - kSide);
      if (ahead != 0) prefetch_share(in, from_pitch, i, kWidth, ahead);
      const auto block = transpose_block(D(), in + row, from_pitch);
#pragma GCC unroll 16
      for (int r = 0; r < kSide; ++r) hn::StoreU(block[r], D(), out + (row + r) * to_pitch);
    }
  }
  return true;
}

#else

template <class T>
bool transpose(const Plane& /*to*/, const Plane& /*from*/, int64_t /*rows*/, int64_t /*columns*/,
               int64_t /*ahead*/) {
  return false;
}

template <class T>
void stream_transposed(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                       int64_t /*ahead*/) {
  copy_elements<T>(to, from, rows, columns);
}

#endif

/// For `to` with contiguous rows. Returns false if no better way than one by one is known.
template <class T>
bool copy_by_vectors(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                     int64_t ahead) {
  if (from.row_stride == 1 && to.row_stride == columns && 2 <= columns && columns <= 4) {
    (columns == 2   ? interleave<T, 2>
     : columns == 3 ? interleave<T, 3>
                    : interleave<T, 4>)(to, from, rows);
    return true;
  }
  if (from.row_stride == 1 && transpose<T>(to, from, rows, columns, ahead)) return true;
  if (columns < 8) return false;
  switch (from.column_stride) {
    case -1: copy_stepped<T, -1>(to, from, rows, columns); return true;
    case 2: copy_stepped<T, 2>(to, from, rows, columns); return true;
    case 3: copy_stepped<T, 3>(to, from, rows, columns); return true;
    case 4: copy_stepped<T, 4>(to, from, rows, columns); return true;
    default: return false;
  }
}

template <class T>
void copy_typed(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t ahead) {
  constexpr int64_t kSize = sizeof(T);
  const bool dense_rows = to.column_stride == 1;
  if (dense_rows && from.column_stride == 1) {
    copy_rows(to.data, to.row_stride * kSize, from.data, from.row_stride * kSize, rows,
              columns * kSize);
  } else if (dense_rows && from.column_stride == 0 && columns > 4) {
    for (int64_t row = 0; row < rows; ++row) {
      std::fill_n(to.as<T>() + row * to.row_stride, columns, from.as<T>()[row * from.row_stride]);
    }
  } else if (!(dense_rows && copy_by_vectors<T>(to, from, rows, columns, ahead))) {
    if (columns >= std::min<int64_t>(rows, 8)) {
      copy_elements<T>(to, from, rows, columns);
    } else {
      const Plane to_across{to.data, to.column_stride, to.row_stride};
      const Plane from_across{from.data, from.column_stride, from.row_stride};
      copy_elements<T>(to_across, from_across, columns, rows);
    }
  }
}

void copy_any(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t size,
              int64_t ahead) {
  visit_size(size, [&]<class T>() { copy_typed<T>(to, from, rows, columns, ahead); });
}

/// One tile of a copy that is too large for the caches.
void stream_tile(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t size,
                 int64_t ahead, std::byte* scratch) {
  if (from.column_stride == 1) {
    stream_rows(to, from, rows, columns, size);
    return;
  }
  if (from.row_stride == 1 && rows * size >= 16 && starts_rows_on_lines(to, size) &&
      columns * size % kCacheLine == 0) {
    visit_size(size, [&]<class T>() { stream_transposed<T>(to, from, rows, columns, ahead); });
    return;
  }
  // A band that is one line of the source high stays in L1 on its way.
  const bool gapless = to.row_stride == columns;
  const int64_t height = ahead != 0 ? kCacheLine / size : rows;
  const Plane staged{scratch, columns, 1};
  for (int64_t row = 0; row < rows; row += height) {
    const int64_t band = std::min(height, rows - row);
    const Plane out = to.from(row, 0, size);
    for (int64_t r = 0; r < band && ahead != 0 && !gapless; ++r) {
      // The lines at the ends of a row are shared with other tiles, and are not streamed.
      prefetch(out.data, r * to.row_stride, size);
      prefetch(out.data, r * to.row_stride + columns - 1, size);
    }
    copy_any(staged, from.from(row, 0, size), band, columns, size, ahead);
    stream_rows(out, staged, gapless ? 1 : band, gapless ? band * columns : columns, size);
  }
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                int64_t element_size, int64_t ahead) {
  static const auto copy = TC_DISPATCH(copy_any);
  copy(to, from, rows, columns, element_size, ahead);
}

void stream_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                  int64_t element_size) {
  static const auto stream = TC_DISPATCH(stream_rows);
  stream(to, from, rows, columns, element_size);
}

void finish_streaming() { hwy::FlushStream(); }

Kernel copy_kernel(const Layout& to, const Layout& from, int64_t element_size) {
  StridedLoop loop(std::array{to, from}, {element_size, element_size}, kTaskBytes / element_size);
  Kernel kernel{"copy", loop.tasks(), loop.streams() ? loop.tile_elements() * element_size : 0};
  kernel.run = [loop = std::move(loop), element_size,
                stream = TC_DISPATCH(stream_tile)](const Task& task) {
    const int64_t ahead = loop.ahead(1);
    loop.run(task.index, task.data, [&](const Plane* planes, int64_t rows, int64_t columns) {
      if (loop.streams()) {
        stream(planes[0], planes[1], rows, columns, element_size, ahead, task.scratch);
      } else {
        copy_plane(planes[0], planes[1], rows, columns, element_size, ahead);
      }
    });
    if (loop.streams()) finish_streaming();
  };
  return kernel;
}

}  // namespace tilecast
#endif

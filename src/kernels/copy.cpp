// Moving elements between any two layouts.
#include "kernels/copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/visit_dtype.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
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

/// Rows of up to a few hundred bytes are over before a call to memcpy has chosen its method.
template <int64_t kChunk>
void copy_short_rows(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
                     int64_t rows, int64_t bytes) {
  for (int64_t row = 0; row < rows; ++row, to += to_pitch, from += from_pitch) {
    for (int64_t i = 0; i < bytes - kChunk; i += kChunk) {
      std::memcpy(to + i, from + i, kChunk);
      asm volatile("");  // Keeps the compiler from turning the loop into that call.
    }
    std::memcpy(to + bytes - kChunk, from + bytes - kChunk, kChunk);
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

/// Fills kSide rows of one vector each. log2(kSide) perfect shuffles transpose
/// every 16-byte block, and the loads have put the blocks in their places.
template <class D, class T>
HWY_INLINE void transpose_block(D d, T* to, int64_t to_pitch, const T* from, int64_t from_pitch) {
  constexpr int kSide = 16 / sizeof(T);
  std::array<hn::Vec<D>, kSide> rows;
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i)
    rows[i] = load_blocks(d, from + i * from_pitch, kSide * from_pitch);
#pragma GCC unroll 4
  for (int stage = 1; stage < kSide; stage *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, to + i * to_pitch);
}

/// For `to` contiguous along columns and `from` along rows. The last blocks overlap their
/// neighbours. Returns false if the plane is smaller than any block.
template <class T, class D = hn::ScalableTag<T>>
bool transpose(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWidth = hn::MaxLanes(D());
  if constexpr (kWidth > kSide) {
    if (columns < kWidth) return transpose<T, hn::Half<D>>(to, from, rows, columns);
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
      transpose_block(D(), out + row * to_pitch, to_pitch, in + row, from_pitch);
    }
  }
  return true;
}

#else

template <class T>
bool transpose(const Plane& /*to*/, const Plane& /*from*/, int64_t /*rows*/, int64_t /*columns*/) {
  return false;
}

#endif

template <class T>
void copy_typed(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  const bool dense_rows = to.column_stride == 1;
  if (dense_rows && from.column_stride == 1) {
    copy_rows(to.data, to.row_stride * kSize, from.data, from.row_stride * kSize, rows,
              columns * kSize);
  } else if (dense_rows && from.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      std::fill_n(to.as<T>() + row * to.row_stride, columns, from.as<T>()[row * from.row_stride]);
    }
  } else if (!(dense_rows && from.row_stride == 1 && transpose<T>(to, from, rows, columns))) {
    if (columns >= std::min<int64_t>(rows, 8)) {
      copy_elements<T>(to, from, rows, columns);
    } else {
      const Plane to_across{to.data, to.column_stride, to.row_stride};
      const Plane from_across{from.data, from.column_stride, from.row_stride};
      copy_elements<T>(to_across, from_across, columns, rows);
    }
  }
}

void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t size) {
  visit_size(size, [&]<class T>() { copy_typed<T>(to, from, rows, columns); });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                int64_t element_size) {
  static const auto copy = TC_DISPATCH(copy_plane);
  copy(to, from, rows, columns, element_size);
}

Kernel copy_kernel(const Layout& to, const Layout& from, int64_t element_size) {
  StridedLoop loop(std::array{to, from}, {element_size, element_size}, kTaskBytes / element_size);
  const int64_t tasks = loop.tasks();
  return {.name = "copy",
          .tasks = tasks,
          .run = [loop = std::move(loop), element_size](const Task& task) {
            loop.run(task.index, task.data,
                     [&](const Plane* planes, int64_t rows, int64_t columns) {
                       copy_plane(planes[0], planes[1], rows, columns, element_size);
                     });
          }};
}

}  // namespace tilecast
#endif

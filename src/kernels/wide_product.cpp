// Matrix products in float64 and in integers. A block of C is summed in scratch, in passes over
// the depth that each pack a part of B and read A where it lies.
#include "kernels/wide_product.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/copy.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/wide_product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// A pass's panels take 256 KiB and the block of C 192 KiB, which fit in a 512 KiB L2.
constexpr int64_t kPassDepth = 256;
constexpr int64_t kBlockRows = 192;
constexpr int64_t kBlockColumns = 128;
// The sums fill three quarters of the vector registers.
constexpr int kRows = 6;
constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM ? 4 : 2;

// Highway 1.0 has no 64-bit integer multiplication, and the compiler's own vectors have.
constexpr int kVectorBytes = std::max<int>(kLanes * sizeof(float), 16);
template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));  // NOLINT(modernize-use-using)
};
template <>
struct VectorOf<double> {
  using type = hn::Vec<hn::ScalableTag<double>>;
};

template <class T>
struct Multiplier {
  using V = typename VectorOf<T>::type;
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kStep = sizeof(V) / kSize;
  static constexpr int64_t kWidth = kVectors * kStep;

  static HWY_INLINE V load_vector(const T* from) {
    V v;
    std::memcpy(static_cast<void*>(&v), from, sizeof v);
    return v;
  }

  static HWY_INLINE V multiply_add(T a, V b, V sum) {
    if constexpr (std::is_same_v<T, double>) {
      return hn::MulAdd(hn::Set(hn::ScalableTag<double>(), a), b, sum);
    } else {
      return a * b + sum;
    }
  }

  /// Adds `kHeight` rows of A times one panel to `c`.
  template <int kHeight>
  static void tile(T* c, const Plane& a, const T* panel, int64_t depth) {
    V sums[kHeight * kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kHeight * kVectors; ++i) {
      sums[i] = load_vector(c + i / kVectors * kBlockColumns + i % kVectors * kStep);
    }
    const T* column = a.as<T>();
    for (int64_t k = 0; k < depth; ++k, column += a.column_stride, panel += kWidth) {
#pragma GCC unroll 24
      for (int i = 0; i < kHeight * kVectors; ++i) {
        sums[i] = multiply_add(column[i / kVectors * a.row_stride],
                               load_vector(panel + i % kVectors * kStep), sums[i]);
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kHeight * kVectors; ++i) {
      const V sum = sums[i];
      std::memcpy(c + i / kVectors * kBlockColumns + i % kVectors * kStep, &sum, sizeof sum);
    }
  }

  static void pack(T* panels, const Plane& b, int64_t depth, int64_t columns) {
    for (int64_t at = 0; at < columns; at += kWidth, panels += depth * kWidth) {
      if (columns - at < kWidth) std::fill_n(panels, depth * kWidth, 0);
      copy_plane({reinterpret_cast<std::byte*>(panels), kWidth, 1}, b.from(0, at, kSize), depth,
                 std::min(kWidth, columns - at), kSize);
    }
  }

  /// `planes` are C, A and B.
  static void block(const Plane* planes, int64_t rows, int64_t columns, int64_t depth,
                    std::byte* scratch) {
    T* sums = reinterpret_cast<T*>(scratch);
    T* panels = sums + rows * kBlockColumns;
    std::fill(sums, panels, 0);
    for (int64_t k = 0; k < depth; k += kPassDepth) {
      const int64_t pass = std::min(kPassDepth, depth - k);
      pack(panels, planes[2].from(k, 0, kSize), pass, columns);
      for (int64_t row = 0; row < rows;) {
        const bool full = row + kRows <= rows;
        for (int64_t at = 0; at < columns; at += kWidth) {
          (full ? tile<kRows> : tile<1>)(sums + row * kBlockColumns + at,
                                         planes[1].from(row, k, kSize), panels + at * pass, pass);
        }
        row += full ? kRows : 1;
      }
    }
    copy_plane(planes[0], {scratch, kBlockColumns, 1}, rows, columns, kSize);
  }
};

auto* multiplier(DType dtype) {
  if (dtype == DType::float64) return &Multiplier<double>::block;
  return size_of(dtype) == 4 ? &Multiplier<std::uint32_t>::block
                             : &Multiplier<std::uint64_t>::block;
}

Kernel wide_product_kernel(DType dtype, const std::array<Layout, 3>& layouts) {
  const int rank = layouts[0].rank();
  const int64_t size = size_of(dtype);
  const int64_t rows = layouts[0].shape[rank - 2];
  const int64_t columns = layouts[0].shape.back();
  const int64_t depth = layouts[1].shape.back();
  const MergedAxes batch(layouts, iota(rank - 2));
  const int64_t row_blocks = ceil_div(rows, kBlockRows);
  const int64_t height = round_up(ceil_div(rows, row_blocks), kRows);
  const int64_t column_blocks = ceil_div(columns, kBlockColumns);
  const int64_t blocks = batch.numel() * row_blocks * column_blocks;
  const int64_t flops = 2 * layouts[0].numel() * depth;
  const int64_t tasks = std::clamp<int64_t>(2 * flops / kTaskFlops, 1, blocks);
  const int64_t scratch = (height + std::min(depth, kPassDepth)) * kBlockColumns * size;
  return {"wide_matmul", tasks, scratch, flops,
          [=, multiply = multiplier(dtype)](const Task& task) {
            const Range part = even_part(blocks, tasks, task.index);
            for (int64_t index = part.begin; index < part.end; ++index) {
              const int64_t band = index / column_blocks;
              const Range down = block_part(rows, height, band % row_blocks);
              const Range across = block_part(columns, kBlockColumns, index % column_blocks);
              std::array<int64_t, 3> offsets{};
              batch.locate(band / row_blocks, offsets.data());
              std::array<Plane, 3> planes;
              for (int i = 0; i < 3; ++i) {
                const Plane whole{task.data[i] + offsets[i] * size, layouts[i].strides[rank - 2],
                                  layouts[i].strides.back()};
                planes[i] = whole.from(i == 2 ? 0 : down.begin, i == 1 ? 0 : across.begin, size);
              }
              multiply(planes.data(), down.size(), across.size(), depth, task.scratch);
            }
          }};
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Kernel wide_product_kernel(DType dtype, const Layout& c, const Layout& a, const Layout& b) {
  return TC_DISPATCH(wide_product_kernel)(dtype, {c, a, b});
}

}  // namespace tilecast
#endif

// Reductions over one axis.
#include "kernels/reduce.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/visit_dtype.h"
#include "kernels/copy.h"
#include "kernels/expr_program.h"
#include "kernels/scalar_functions.h"
#include "kernels/targets.h"
#include "layout/strided_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

// Enough independent chains for four AVX-512 vectors of float32.
constexpr int64_t kChains = 64;
constexpr int64_t kFewChains = 16;
constexpr int64_t kPageBytes = 4096;

template <class T, Reduction kReduction>
struct Reducer {
  using Limits = std::numeric_limits<T>;
  static constexpr int64_t kSize = sizeof(T);

  static constexpr T identity() {
    if (kReduction == Reduction::sum) return 0;
    if (kReduction == Reduction::product) return 1;
    if constexpr (Limits::has_infinity) {
      return kReduction == Reduction::max ? -Limits::infinity() : Limits::infinity();
    }
    return kReduction == Reduction::max ? Limits::lowest() : Limits::max();
  }

  static HWY_INLINE T fold(T a, T b) {
    if (kReduction == Reduction::sum) return scalar::add(a, b);
    if (kReduction == Reduction::product) return scalar::mul(a, b);
    // In this order the test for NaN is of the new value, and off the chain.
    return kReduction == Reduction::max ? scalar::max(b, a) : scalar::min(b, a);
  }

  static HWY_INLINE void fold_into(T* chains, const T* in, int64_t width) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) chains[i] = fold(chains[i], in[i]);
  }

  /// Folds one set of chains, and asks for the one `ahead` bytes on. The hardware's prefetcher
  /// starts anew with each page and each row.
  static HWY_INLINE void fold_ahead(T* chains, const T* in, int64_t ahead) {
    for (int64_t at = 0; at < kChains * kSize; at += kCacheLine) prefetch(in, ahead + at);
    fold_into(chains, in, kChains);
  }

  /// Folds the upper half of `chains` into the lower, until `width` are left.
  template <int64_t kWidth>
  static HWY_INLINE void halve(T* chains, int64_t width) {
#pragma GCC unroll 6
    for (int64_t half = kWidth / 2; half >= width; half /= 2) {
      fold_into(chains, chains + half, half);
    }
  }

  static T along(const T* in, int64_t size, int64_t stride) {
    T result = identity();
    int64_t at = 0;
    if (stride == 1 && size >= kFewChains) {
      alignas(64) std::array<T, kFewChains> chains;
      chains.fill(result);
      if (size >= kChains) {
        alignas(64) std::array<T, kChains> many;
        many.fill(result);
        for (; at + kChains <= size; at += kChains) fold_ahead(many.data(), in + at, kPageBytes);
        halve<kChains>(many.data(), kFewChains);
        std::copy_n(many.data(), kFewChains, chains.data());
      }
      for (; at + kFewChains <= size; at += kFewChains) {
        fold_into(chains.data(), in + at, kFewChains);
      }
      halve<kFewChains>(chains.data(), 1);
      result = chains[0];
    }
    for (; at < size; ++at) result = fold(result, in[at * stride]);
    return result;
  }

  /// `across` for narrow rows without gaps, several of which are taken as one.
  static void across_narrow(T* out, const T* in, int64_t width, int64_t size) {
    alignas(64) std::array<T, kFewChains * kFewChains> chains;
    const int64_t group = kFewChains * width;
    std::fill_n(chains.data(), group, identity());
    for (int64_t at = 0; at < size * width; at += group) {
      fold_into(chains.data(), in + at, std::min(group, size * width - at));
    }
    for (int64_t half = group / 2; half >= width; half /= 2) {
      fold_into(chains.data(), chains.data() + half, half);
    }
    std::copy_n(chains.data(), width, out);
  }

  /// `width` results whose inputs lie side by side.
  static void across(T* out, const T* in, int64_t width, int64_t size, int64_t stride) {
    if (stride == width && width < kFewChains && size > kChains) {
      return across_narrow(out, in, width, size);
    }
    std::fill_n(out, width, identity());
    for (int64_t i = 0; i < size; ++i, in += stride) {
      int64_t at = 0;
      for (; at + kChains <= width; at += kChains) {
        fold_ahead(out + at, in + at, 2 * stride * kSize);
      }
      fold_into(out + at, in + at, width - at);
    }
  }

  static void run(const Plane& out, const Plane& in, int64_t columns, int64_t size,
                  int64_t stride) {
    if (out.column_stride == 1 && in.column_stride == 1 && stride != 1) {
      across(out.as<T>(), in.as<T>(), columns, size, stride);
      return;
    }
    if (size < kFewChains && out.column_stride == 1) {
      // Short lines go abreast, since one by one their comparisons become branches.
      T* results = out.as<T>();
      const int64_t step = in.column_stride;
      std::fill_n(results, columns, identity());
      for (int64_t at = 0; at < size; ++at) {
        const T* x = in.as<T>() + at * stride;
#pragma omp simd
        for (int64_t i = 0; i < columns; ++i) results[i] = fold(results[i], x[i * step]);
      }
      return;
    }
    for (int64_t i = 0; i < columns; ++i) {
      out.as<T>()[i * out.column_stride] = along(in.as<T>() + i * in.column_stride, size, stride);
    }
  }
};

auto* reducer(Reduction reduction, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>() {
    switch (reduction) {
      case Reduction::sum: return &Reducer<T, Reduction::sum>::run;
      case Reduction::product: return &Reducer<T, Reduction::product>::run;
      case Reduction::max: return &Reducer<T, Reduction::max>::run;
      case Reduction::min: break;
    }
    return &Reducer<T, Reduction::min>::run;
  });
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

namespace {

/// Converts a block into `tile`, keeping its contiguous direction. Returns where it then lies.
Plane converted(const ExprProgram& program, const Plane& block, int64_t rows, int64_t columns,
                std::byte* tile, std::byte* scratch) {
  if (block.column_stride == 1 && block.row_stride != 1) {
    program.run(std::array{Plane{tile, columns, 1}, block}.data(), rows, columns, scratch);
    return {tile, columns, 1};
  }
  const Plane across{block.data, block.column_stride, block.row_stride};
  program.run(std::array{Plane{tile, rows, 1}, across}.data(), columns, rows, scratch);
  return {tile, 1, rows};
}

}  // namespace

LineReducer line_reducer(Reduction reduction, DType dtype) {
  return TC_DISPATCH(reducer)(reduction, dtype);
}

int64_t reduction_stretch(const Layout& in) { return in.strides.back() == 1 ? 8192 : 256; }

Kernel reduce_kernel(Reduction reduction, DType stored, DType dtype, const Layout& out,
                     const Layout& in) {
  const int last = in.rank() - 1;
  const int64_t size = in.shape.back();
  const int64_t stride = in.strides.back();
  const int64_t stretch = reduction_stretch(in);
  const int64_t stretches = out.shape.back();
  const int64_t out_stride = out.strides.back();
  const DType wide = compute_dtype(dtype);
  const int64_t element = size_of(wide);
  std::optional<ExprProgram> convert;
  if (stored != dtype || dtype != wide) {
    convert.emplace(Expr::input(0, stored).cast(dtype).cast(wide));
  }

  MergedAxes outer(std::array{in.selected(last, 0), out.selected(last, 0)});
  std::vector<int64_t> column_strides;
  const int64_t columns = outer.take(outer.shape.size() - 1, column_strides);
  // Side by side, 4 KiB of results stay in L1 while the input streams by.
  const int64_t length = std::clamp<int64_t>(size, 1, stretch);
  const int64_t width =
      stride == 1 || convert ? ceil_div(kTaskBytes, length * element) : 4096 / element;
  const int64_t blocks = ceil_div(columns, width);
  const int64_t items = outer.numel() * stretches * blocks;
  const int64_t tasks = task_count(items, std::min(width, columns) * length * element);
  const LineReducer reduce = line_reducer(reduction, dtype);
  const int64_t scratch = convert ? convert->scratch_bytes() : 0;
  const int64_t tile = convert ? std::min(width, columns) * length * element : 0;
  return {
      "reduce", tasks, scratch + tile, in.numel(), [=](const Task& task) {
        const Range part = even_part(items, tasks, task.index);
        for (int64_t item = part.begin; item < part.end; ++item) {
          const int64_t index = item / blocks % stretches;
          const Range along = block_part(size, stretch, index);
          const Range across = block_part(columns, width, item % blocks);
          std::array<int64_t, 2> offsets{};
          outer.locate(item / blocks / stretches, offsets.data());
          Plane from =
              Plane{task.data[1] + offsets[0] * size_of(stored), stride, column_strides[0]}.from(
                  along.begin, across.begin, size_of(stored));
          if (convert && size > 0) {
            from = converted(*convert, from, along.size(), across.size(), task.scratch + scratch,
                             task.scratch);
          }
          const Plane to{task.data[0] + offsets[1] * element, out_stride, column_strides[1]};
          reduce(to.from(index, across.begin, element), from, across.size(), along.size(),
                 from.row_stride);
        }
      }};
}

}  // namespace tilecast
#endif

// Each result as a sum or a maximum of taps that are listed axis by axis.
//
// The result is made a line at a time. First the input lines that the outer axes name are blended
// into one, which stays in L1. Then the taps along the line are taken from that.
#include "kernels/resample.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>

#include "kernels/scalar_functions.h"
#include "kernels/targets.h"
#include "layout/axes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resample.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

#ifndef TILECAST_KERNELS_RESAMPLE_LINES
#define TILECAST_KERNELS_RESAMPLE_LINES
namespace tilecast {
namespace {

struct Axis {
  int64_t size;  ///< In the result.
  int64_t stride;
  int64_t input_size;
  Taps taps;

  int64_t most_taps() const {
    int64_t most = 1;
    for (int64_t i = 0; i < taps.results(); ++i) most = std::max(most, taps.of(i).size());
    return most;
  }
};

/// A line is `along` by `depth`, of which only `along` may have taps.
struct Lines {
  std::vector<Axis> outer;
  Axis along{1, 0, 1, {}};
  Axis depth{1, 1, 1, {}};
  int64_t pitch = 1;  ///< Between the result's runs of `depth`.

  explicit Lines(const Resampling& r) {
    // Beyond this many channels a pixel outweighs the search for its taps.
    constexpr int64_t kDeepest = 512;
    Dims strides;
    for (const int64_t axis : r.out.axis_order()) {
      if (r.out.shape[axis] == 1 && r.taps[axis].results() == 0) continue;
      if (r.out.shape[axis] > 1) strides.push_back(r.out.strides[axis]);
      outer.push_back({r.out.shape[axis], r.in.strides[axis], r.in.shape[axis], r.taps[axis]});
    }
    const auto take_last = [&](Axis& axis) {
      axis = std::move(outer.back());
      outer.pop_back();
    };
    if (!outer.empty() && outer.back().taps.results() == 0) take_last(depth);
    if (depth.size > 1) pitch = strides.size() > 1 ? strides[strides.size() - 2] : depth.size;
    if (r.separable && !outer.empty() && outer.back().taps.results() > 0 &&
        depth.size <= kDeepest) {
      take_last(along);
    }
  }

  int64_t lines() const {
    int64_t lines = 1;
    for (const Axis& axis : outer) lines *= axis.size;
    return lines;
  }
  int64_t most_sources() const {
    int64_t sources = 1;
    for (const Axis& axis : outer) sources *= axis.most_taps();
    return sources;
  }
};

struct Source {
  int64_t offset;
  double weight;
};

/// Lists the input lines of the result's line at `place`, and returns how many they are.
int64_t list_sources(const std::vector<Axis>& outer, const int64_t* place, Source* sources,
                     double& divisor) {
  int64_t listed = 1;
  int64_t shift = 0;
  sources[0] = {0, 1};
  for (const Axis& axis : outer) {
    const int64_t at = *place++;
    if (axis.taps.results() == 0) {
      shift += at * axis.stride;
      continue;
    }
    const Range taps = axis.taps.of(at);
    for (int64_t tap = taps.end - 1; tap >= taps.begin; --tap) {
      const int64_t offset = axis.taps.positions[tap] * axis.stride;
      Source* copy = sources + (tap - taps.begin) * listed;
      for (int64_t i = 0; i < listed; ++i) {
        copy[i] = {sources[i].offset + offset, sources[i].weight * axis.taps.weights[tap]};
      }
    }
    listed *= taps.size();
    divisor *= axis.taps.divisors[at];
  }
  for (int64_t i = 0; i < listed; ++i) sources[i].offset += shift;
  return listed;
}

}  // namespace
}  // namespace tilecast
#endif

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {
namespace {

template <class T, bool kMaximum>
class Resampler {
 public:
  explicit Resampler(const Resampling& r) : lines_(r), divides_(r.blend == Blend::average) {
    const Taps& taps = lines_.along.taps;
    const int64_t depth = lines_.depth.size;
    for (int64_t i = 0; i < std::ssize(taps.positions); ++i) {
      pixels_.push_back({taps.positions[i] * depth, taps.weights[i]});
    }
    if (taps.results() > 0 && depth < kStep) tabulate();
  }

  const Lines& lines() const { return lines_; }
  int64_t scratch_bytes() const { return line_bytes() + lines_.most_sources() * sizeof(Source); }

  void run(Range part, const Task& task) const {
    const auto& [outer, along, depth, pitch] = lines_;
    T* line = reinterpret_cast<T*>(task.scratch);
    auto* sources = reinterpret_cast<Source*>(task.scratch + line_bytes());
    std::array<int64_t, kMaxRank> place{};
    int64_t rest = part.begin;
    for (int axis = count(outer) - 1; axis >= 0; rest /= outer[axis--].size) {
      place[axis] = rest % outer[axis].size;
    }
    for (int64_t index = part.begin; index < part.end; ++index) {
      T* out = task.operand<T>(0) + index * along.size * pitch;
      double divisor = 1;
      const std::span listed(sources, list_sources(outer, place.data(), sources, divisor));
      if (along.taps.results() == 0) {
        blend_lines(out, task.operand<T>(1), listed, divisor);
      } else {
        blend_lines(line, task.operand<T>(1), listed, 1);
        depth.size < kStep ? look_up(out, line, divisor) : blend_pixels(out, line, divisor);
      }
      for (int axis = count(outer) - 1; axis >= 0 && ++place[axis] == outer[axis].size; --axis) {
        place[axis] = 0;
      }
    }
  }

 private:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Index = hwy::MakeSigned<T>;
  static constexpr int64_t kStep = hn::MaxLanes(D());
  static constexpr T kNothing = kMaximum ? -std::numeric_limits<T>::infinity() : 0;

  /// One tap of each of a vector of results.
  struct Lookup {
    std::array<Index, kStep> places;  ///< From `base` on.
    std::array<T, kStep> weights;     ///< 0 where a result has fewer taps.
    int64_t base;
    bool near;  ///< Whether all lie within two vectors.
  };

  /// Leaves room for a lookup's two vectors at the last element.
  int64_t line_bytes() const {
    if (lines_.along.taps.results() == 0) return 0;
    return round_up((lines_.along.input_size * lines_.depth.size + 2 * kStep) * sizeof(T), 64);
  }

  void tabulate() {
    const Taps& taps = lines_.along.taps;
    const int64_t depth = lines_.depth.size;
    const int64_t results = taps.results() * depth;
    lookups_per_vector_ = lines_.along.most_taps();
    divisors_.assign(round_up(results, kStep), 1);
    for (int64_t i = 0; i < results; ++i) divisors_[i] = taps.divisors[i / depth];
    for (int64_t at = 0; at < results; at += kStep) {
      for (int64_t tap = 0; tap < lookups_per_vector_; ++tap) {
        Lookup& lookup = lookups_.emplace_back();
        std::array<int64_t, kStep> places{};
        lookup.base = lines_.along.input_size * depth;
        for (int64_t lane = 0; lane < std::min(kStep, results - at); ++lane) {
          const Range own = taps.of((at + lane) / depth);
          if (tap >= own.size()) continue;
          places[lane] = pixels_[own.begin + tap].offset + (at + lane) % depth;
          lookup.weights[lane] = pixels_[own.begin + tap].weight;
          lookup.base = std::min(lookup.base, places[lane]);
        }
        const int64_t span = std::ranges::max(places) - lookup.base;
        check_supported(span <= std::numeric_limits<Index>::max(), "the taps lie too far apart");
        lookup.near = span < 2 * kStep;
        for (int64_t lane = 0; lane < kStep; ++lane) {
          lookup.places[lane] = std::max<int64_t>(places[lane] - lookup.base, 0);
        }
      }
    }
  }

  static HWY_INLINE V take_in(V result, V x, V weight) {
    if (!kMaximum) return hn::MulAdd(x, weight, result);
    return hn::IfThenElse(x == x, hn::IfThenElse(x > result, x, result), x);
  }

  /// Blends `size` elements, `stride` apart, of each source. The last vector overlaps.
  HWY_INLINE void blend(T* out, const T* in, std::span<const Source> sources, int64_t size,
                        int64_t stride, T divisor) const {
    const D d;
    if constexpr (std::is_same_v<T, float>) {
      if (size < kStep && stride == 1) {
        V result = splat(kNothing);
        for (const auto& [offset, weight] : sources) {
          result = take_in(result, load_first(in + offset, size), splat(weight));
        }
        store_first(divides_ && divisor != 1 ? result / splat(divisor) : result, out, size);
        return;
      }
    }
    if (size < kStep || stride != 1) {
      for (int64_t i = 0; i < size; ++i) {
        T result = kNothing;
        for (const auto& [offset, weight] : sources) {
          const T x = in[offset + i * stride];
          result = kMaximum ? scalar::max(result, x) : result + x * static_cast<T>(weight);
        }
        out[i] = divides_ ? result / divisor : result;
      }
      return;
    }
    for (int64_t i = 0; i < size; i += 2 * kStep) {
      const int64_t first = std::min(i, size - kStep);
      const int64_t second = std::min(i + kStep, size - kStep);
      V a = hn::Set(d, kNothing);
      V b = a;
      for (const auto& [offset, weight] : sources) {
        const V factor = hn::Set(d, static_cast<T>(weight));
        a = take_in(a, hn::LoadU(d, in + offset + first), factor);
        b = take_in(b, hn::LoadU(d, in + offset + second), factor);
      }
      const bool divides = divides_ && divisor != 1;
      hn::StoreU(divides ? a / hn::Set(d, divisor) : a, d, out + first);
      hn::StoreU(divides ? b / hn::Set(d, divisor) : b, d, out + second);
    }
  }

  void blend_lines(T* out, const T* in, std::span<const Source> sources, double divisor) const {
    const auto& [outer, along, depth, pitch] = lines_;
    const bool even = depth.size == 1 || along.stride == depth.size * depth.stride;
    const int64_t run = even ? along.input_size * depth.size : depth.size;
    for (int64_t i = 0; i < (even ? 1 : along.input_size); ++i) {
      blend(out + i * run, in + i * along.stride, sources, run,
            depth.size == 1 ? along.stride : depth.stride, divisor);
    }
  }

  /// The taps along a line whose pixels fill vectors.
  void blend_pixels(T* out, const T* line, double divisor) const {
    const Taps& taps = lines_.along.taps;
    const int64_t depth = lines_.depth.size;
    for (int64_t i = 0; i < taps.results(); ++i) {
      blend(out + i * lines_.pitch, line,
            std::span(pixels_).subspan(taps.of(i).begin, taps.of(i).size()), depth, 1,
            divisor * taps.divisors[i]);
    }
  }

  static HWY_INLINE V fetch(const T* line, const Lookup& lookup) {
    const D d;
    const hn::RebindToSigned<D> di;
    const auto places = hn::LoadU(di, lookup.places.data());
    line += lookup.base;
    if (kStep == 1) return hn::LoadU(d, line);
    if (!lookup.near) return hn::GatherIndex(d, line, places);
    const auto lanes = hn::IndicesFromVec(d, hn::And(places, hn::Set(di, kStep - 1)));
    return hn::IfThenElse(hn::RebindMask(d, places < hn::Set(di, kStep)),
                          hn::TableLookupLanes(hn::LoadU(d, line), lanes),
                          hn::TableLookupLanes(hn::LoadU(d, line + kStep), lanes));
  }

  /// The taps along a line where each lane has its own.
  void look_up(T* out, const T* line, double divisor) const {
    const D d;
    const int64_t results = lines_.along.size * lines_.depth.size;
    const Lookup* lookup = lookups_.data();
    for (int64_t at = 0; at < results; at += kStep) {
      V result = hn::Set(d, kNothing);
      for (int64_t tap = 0; tap < lookups_per_vector_; ++tap, ++lookup) {
        const V weights = hn::LoadU(d, lookup->weights.data());
        const V x =
            hn::IfThenElse(weights == hn::Zero(d), hn::Set(d, kNothing), fetch(line, *lookup));
        result = take_in(result, x, weights);
      }
      if (divides_) result = result / (hn::LoadU(d, &divisors_[at]) * hn::Set(d, divisor));
      if (at + kStep <= results) {
        hn::StoreU(result, d, out + at);
      } else {
        store_first(result, out + at, results - at);
      }
    }
  }

  Lines lines_;
  bool divides_;
  std::vector<Source> pixels_;  // The taps along the line.
  std::vector<Lookup> lookups_;
  std::vector<T> divisors_;
  int64_t lookups_per_vector_ = 0;
};

template <class T, bool kMaximum>
Kernel typed_kernel(const Resampling& r) {
  const auto resampler = std::make_shared<const Resampler<T, kMaximum>>(r);
  const Lines& lines = resampler->lines();
  const int64_t steps = lines.depth.size * (lines.most_sources() * lines.along.input_size +
                                            lines.along.most_taps() * lines.along.size);
  const int64_t items = lines.lines();
  const int64_t tasks = task_count(items, round_up(steps, 64) * sizeof(T));
  return {{}, tasks, resampler->scratch_bytes(), items * steps, [=](const Task& task) {
            resampler->run(even_part(items, tasks, task.index), task);
          }};
}

Kernel resample_kernel(DType dtype, const Resampling& r) {
  if (r.blend == Blend::maximum) {
    return dtype == DType::float32 ? typed_kernel<float, true>(r) : typed_kernel<double, true>(r);
  }
  return dtype == DType::float32 ? typed_kernel<float, false>(r) : typed_kernel<double, false>(r);
}

}  // namespace
}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

Kernel resample_kernel(std::string_view name, DType dtype, const Resampling& resampling) {
  Kernel kernel = TC_DISPATCH(resample_kernel)(dtype, resampling);
  kernel.name = name;
  return kernel;
}

}  // namespace tilecast
#endif

// The GPU as a back end.
#include "cuda/kernels.h"
#include "cuda/operators.h"
#include "kernels/fold.h"

namespace tilecast {
namespace {

/// Prepares `op` if it is one of these.
template <class... Own>
std::optional<Operand> prepare_own(const Op& op, Call& call) {
  std::optional<Operand> result;
  const auto attempt = [&](const auto* own) {
    if (own != nullptr) result = cuda::prepare(*own, call);
  };
  (attempt(op.as<Own>()), ...);
  return result;
}

class CudaBackend final : public Backend {
 public:
  std::optional<Operand> prepare(const Op& op, Call& call) const override {
    return prepare_own<MatMul, Conv, Attention, Reduce, ReduceAs, ArgExtreme, Softmax, Normalize,
                       Moments>(op, call);
  }

  Kernel copy(const Layout& to, const Layout& from, int64_t element_size) const override {
    return cuda::copy_kernel(to, from, element_size);
  }
  Kernel map(const Expr& expr, std::span<const Layout> layouts,
             std::span<const DType> dtypes) const override {
    return cuda::map_kernel("elementwise", expr, layouts, dtypes);
  }
  Kernel fold(const FoldWork& work) const override {
    return cuda::lines_kernel("fold", {work.formula, work.layouts, work.dtypes});
  }
  Kernel iota(int64_t size) const override { return cuda::iota_kernel(size); }
  Kernel cumsum(Running running, DType dtype, const Layout& out, const Layout& in,
                bool exclusive) const override {
    return cuda::cumsum_kernel(running, dtype, out, in, exclusive);
  }
  Kernel offsets(int64_t tuples, const std::vector<IndexedAxis>& axes) const override {
    return cuda::offsets_kernel(tuples, axes);
  }
  Kernel unravel(int64_t size, const IndexedAxis& flat, const Layout& table) const override {
    return cuda::unravel_kernel(size, flat, table);
  }
  Kernel gather(const Lookup& lookup, int64_t element_size) const override {
    return cuda::gather_kernel(lookup, element_size);
  }
  Kernel scatter(Update update, DType dtype, const Lookup& lookup, int /*threads*/) const override {
    return cuda::scatter_kernel(update, dtype, lookup);
  }
  Kernel attention(const AttentionLayouts& layouts, const Expr& score, AttentionGuard guard,
                   const Schedule& schedule) const override {
    return cuda::attention_kernel(layouts, DType::float32, score, guard,
                                  schedule.algorithms().tensor_cores);
  }
  void resample(Schedule& schedule, std::string_view name, const Resampling& resampling,
                const Operand& out, const Operand& in) const override {
    cuda::launch_resample(schedule, name, resampling, out, in);
  }
};

}  // namespace

const Backend& device_backend() {
  static const CudaBackend backend;
  return backend;
}

}  // namespace tilecast

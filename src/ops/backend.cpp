// The CPU's kernels, as a back end.
#include "ops/backend.h"

#include "kernels/copy.h"
#include "kernels/expr_program.h"
#include "kernels/fold.h"

namespace tilecast {

std::optional<Operand> Backend::prepare(const Op& /*op*/, Call& /*call*/) const { return {}; }

Kernel Backend::copy(const Layout& to, const Layout& from, int64_t element_size) const {
  return copy_kernel(to, from, element_size);
}

Kernel Backend::map(const Expr& expr, std::span<const Layout> layouts,
                    std::span<const DType> dtypes) const {
  return elementwise_kernel(expr, layouts, dtypes);
}

Kernel Backend::fold(const FoldWork& work) const { return fold_kernel(work); }

Kernel Backend::iota(int64_t size) const { return iota_kernel(size); }

Kernel Backend::cumsum(Running running, DType dtype, const Layout& out, const Layout& in,
                       bool exclusive) const {
  return cumsum_kernel(running, dtype, out, in, exclusive);
}

Kernel Backend::offsets(int64_t tuples, const std::vector<IndexedAxis>& axes) const {
  return offsets_kernel(tuples, axes);
}

Kernel Backend::unravel(int64_t size, const IndexedAxis& flat, const Layout& table) const {
  return unravel_kernel(size, flat, table);
}

Kernel Backend::gather(const Lookup& lookup, int64_t element_size) const {
  return gather_kernel(lookup, element_size);
}

Kernel Backend::scatter(Update update, DType dtype, const Lookup& lookup, int threads) const {
  return scatter_kernel(update, dtype, lookup, threads);
}

Kernel Backend::attention(const AttentionLayouts& layouts, const Expr& score, AttentionGuard guard,
                          const Schedule& schedule) const {
  return attention_kernel(layouts, score, guard, schedule.threads());
}

void Backend::resample(Schedule& schedule, std::string_view name, const Resampling& resampling,
                       const Operand& out, const Operand& in) const {
  schedule.launch(resample_kernel(name, out.dtype, resampling), {out, in});
}

const Backend& Schedule::backend() const {
  static const Backend cpu;
  return device_ == Device::cpu ? cpu : device_backend();
}

}  // namespace tilecast

// The kernels that operators are put together from, for one device.
#pragma once

#include "kernels/attention.h"
#include "kernels/indexing.h"
#include "kernels/resample.h"
#include "kernels/scan.h"
#include "ops/schedule.h"

namespace tilecast {

struct FoldWork;

/// These are the CPU's, which src/kernels describes. Another device overrides them all.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The result of `op`, if the device has its own way to it. Otherwise `op` prepares itself.
  virtual std::optional<Operand> prepare(const Op& op, Call& call) const;

  virtual Kernel copy(const Layout& to, const Layout& from, int64_t element_size) const;
  virtual Kernel map(const Expr& expr, std::span<const Layout> layouts,
                     std::span<const DType> dtypes) const;
  virtual Kernel fold(const FoldWork& work) const;
  virtual Kernel iota(int64_t size) const;
  virtual Kernel cumsum(Running running, DType dtype, const Layout& out, const Layout& in,
                        bool exclusive) const;
  virtual Kernel offsets(int64_t tuples, const std::vector<IndexedAxis>& axes) const;
  virtual Kernel unravel(int64_t size, const IndexedAxis& flat, const Layout& table) const;
  virtual Kernel gather(const Lookup& lookup, int64_t element_size) const;
  virtual Kernel scatter(Update update, DType dtype, const Lookup& lookup, int threads) const;
  virtual Kernel attention(const AttentionLayouts& layouts, const Expr& score, AttentionGuard guard,
                           const Schedule& schedule) const;
  /// Launches it, since its taps may become operands.
  virtual void resample(Schedule& schedule, std::string_view name, const Resampling& resampling,
                        const Operand& out, const Operand& in) const;
};

/// That of the accelerator. src/cuda defines this.
const Backend& device_backend();

}  // namespace tilecast

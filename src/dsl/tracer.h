// Records this thread's eager calls, in place of running them.
#pragma once

#include <unordered_map>

#include "base/queue.h"
#include "dsl/recording.h"
#include "ops/eager_hook.h"

namespace tilecast::dsl {

/// It records for as long as it lives. What depends on an argument is a tensor with a shape but no
/// values, and any attempt to read those throws. All else is computed as well as recorded.
class Tracer final : EagerHook {
 public:
  Tracer();
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  /// This thread's, or null.
  static Tracer* current() { return static_cast<Tracer*>(EagerHook::current); }

  /// Stands for an argument like `x`. All come before any call.
  Tensor argument(const Tensor& x);
  /// Stands for a call of a DSL operator, with results like `likes`.
  std::vector<Tensor> call(const Definition& definition, std::span<const Tensor> inputs,
                           std::span<const Fact> likes);
  Recording finish(std::span<const Tensor> outputs);

 private:
  struct Known {
    std::shared_ptr<Storage> storage;  ///< Keeps its address from being used again.
    int version;
    bool symbolic;
  };

  Tensor intercept(const EagerCall& call, Recipe recipe, FunctionRef<Tensor()> run) override;
  /// Returns the version that the call makes, and a tensor without memory that is like its result.
  std::pair<int, Tensor> record(const EagerCall& call, const Tensor* out, Recipe recipe);
  void check_write(const Tensor& out, bool symbolic) const;
  const Known* find(const Tensor& x) const;
  Recording::Source source_of(const Tensor& x) const;
  int add_version(DType dtype, const Layout& layout);
  /// `x` holds `version` from now on.
  Tensor assign(const Tensor& x, int version, bool symbolic);

  Recording recording_;
  std::unordered_map<const std::byte*, Known> known_;
  Ticket no_values_;
};

}  // namespace tilecast::dsl

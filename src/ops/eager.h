// Running operators on tensors: planned once for each shape, then run at once or on a stream.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "ops/op.h"

namespace tilecast {

class Schedule;

/// The result of `op` in new memory; or in `out` if that is defined, which must have its shape and
/// may overlap the inputs. The inputs may be deferred, or still in the making on a stream.
Tensor evaluate(const Op& op, std::span<const Tensor> inputs, const Tensor& out = {});
inline Tensor evaluate(const Op& op, std::initializer_list<Tensor> inputs, const Tensor& out = {}) {
  return evaluate(op, std::span(inputs.begin(), inputs.size()), out);
}

/// A contiguous copy. One that is made for layout alone gives its `cause`, a literal for profiles.
Tensor copy_of(const Tensor& tensor, std::string_view cause = {});

/// Puts the kernels of a call into a schedule, and returns the result. The operands are the inputs,
/// and then `out` if there is one. A recipe may write to that itself, and then returns it.
using Recipe = FunctionRef<Operand(Schedule& schedule, std::span<const Operand> operands)>;

/// The general form of an eager call, for several operators in one plan or for writing in place.
struct EagerCall {
  /// Stands for the recipe in Blaze, and opens its errors. It is a literal.
  std::string_view name;
  /// All else that the recipe reads, but for the operands' dtypes, shapes and strides.
  std::span<const int64_t> key;
  std::span<const Tensor* const> inputs;
  const Tensor* out = nullptr;  ///< Null or undefined for a result in new memory.
  std::uint32_t fixed = 0;      ///< Bit i says that the recipe reads the value of input i.
  /// Whether an input may be the very elements of `out`. Any other overlap is copied first.
  bool in_place = false;

  Tensor run(Recipe recipe) const;
};

/// Throws unless the elements of `out` can be written. Makes the deferred copies that involve it.
void prepare_for_write(const Tensor& out);

using Allocator = FunctionRef<Block(int64_t bytes)>;

/// For compiling: runs at once, keeps no plan, and lets `op` read every value. The result is a view
/// of an input if no kernel is needed, and otherwise lies in memory from `allocate_result`.
Tensor evaluate(const Op& op, std::span<const Tensor> inputs, int threads,
                Allocator allocate_result);

struct Evaluation {
  Tensor value;
  int64_t cost = 0;  ///< The bytes that it moved, with its arithmetic counted as bytes too.
};

/// The same, but it gives nothing if the cost would be above `most`.
Evaluation evaluate_within(int64_t most, const Op& op, std::span<const Tensor> inputs, int threads);

}  // namespace tilecast

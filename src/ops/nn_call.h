// What the eager functions of nn.h and indexing.h share.
#pragma once

#include <tilecast/nn.h>

#include <bit>
#include <optional>
#include <vector>

#include "ops/eager.h"
#include "ops/schedule.h"

namespace tilecast {

/// The settings that a recipe reads, as the key of its plan.
struct Settings {
  std::vector<int64_t> key;

  template <class... Values>
  Settings(const Values&... values) {
    key.reserve(32);
    (add(values), ...);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (std::ranges::range<T>) {
      key.push_back(std::ssize(value));
      for (const auto& item : value) add(item);
    } else if constexpr (std::floating_point<T>) {
      key.push_back(std::bit_cast<int64_t>(double{value}));
    } else {
      key.push_back(static_cast<int64_t>(value));
    }
  }
};

using MaybeOperand = std::optional<Operand>;

/// An EagerCall whose inputs from number `required` on may be undefined. `name` is a literal.
Tensor run_recipe(std::string_view name, Settings settings,
                  std::initializer_list<const Tensor*> inputs, int required,
                  FunctionRef<Operand(Schedule&, std::span<const MaybeOperand>)> recipe);

/// Throws unless `x`, which `what` names, has the dtype of the input.
void expect_dtype_of(const Operand& input, const Operand& x, std::string_view what);

/// `values` with an entry for each of `rank` axes.
Dims for_each_axis(const Dims& values, int rank, std::string_view what);

/// One value for each of `channels`, as it broadcasts against an image of `rank` axes.
Operand per_channel(const Operand& values, int64_t channels, int rank, std::string_view what);

/// `apply` on an image of `rank` spatial axes, which is given an axis for the batch if it has none.
Operand on_batch(const Operand& image, int rank, FunctionRef<Operand(const Operand&)> apply);

Expr activated(const Expr& x, nn::Activation activation);

}  // namespace tilecast

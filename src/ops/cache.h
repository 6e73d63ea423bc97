// Writing new tokens into a key-value cache whose sequences differ in length.
#pragma once

#include <optional>

#include "ops/op.h"

namespace tilecast {

class Schedule;

/// Inputs: the cache [batch, heads, length, depth]; tokens [batch, heads, count, depth]; the place
/// of each, [batch, count]; and a length, to which zeros first extend a cache that is shorter.
struct WriteCache {
  static constexpr std::string_view kName = "WriteCache";
  static constexpr int64_t kAxis = 2;

  static bool reads_value(int input) { return input == 3; }
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// The axis along which `op` extends its input 0, if it is an operator that leaves that input where
/// it is when it is offered memory that starts with it.
std::optional<int64_t> extended_axis(const Op& op);
/// The result's size on that axis, for inputs that have been checked.
int64_t extended_length(const Op& op, std::span<const Operand> inputs, const Schedule& schedule);

}  // namespace tilecast

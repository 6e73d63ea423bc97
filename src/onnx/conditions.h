// Rules that an operator's inputs must meet, checked as soon as their values are known.
#pragma once

#include <string>
#include <utility>

#include "graph/term.h"
#include "ops/expect.h"
#include "ops/reduce.h"

namespace tilecast::onnx {

/// `x`, or an error that says `rule` unless all elements of `holds` are true.
inline Term provided(const Term& x, const Term& holds, std::string rule) {
  const Term all = holds->rank() == 0 ? holds : holds.with(Reduce{Reduction::min});
  return x.with(Expect{.rule = std::move(rule)}, {all.cast(DType::int64)});
}

/// The lengths of sequences that have room for `steps`, as int64.
inline Term lengths_within(const Term& given, const Term& steps) {
  const Term lengths = given.cast(DType::int64);
  return provided(lengths, (0 <= lengths) & (lengths <= steps),
                  "a sequence's length must be from 0 to the number of steps");
}

}  // namespace tilecast::onnx

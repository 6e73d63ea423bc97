// Decides whether an index stays on its axis, whatever the named sizes turn out to be.
#pragma once

#include "dsl/term.h"

namespace tilecast::dsl {

/// A condition, and what it has come out as.
struct Literal {
  Term condition;
  bool holds;

  friend bool operator==(const Literal&, const Literal&) = default;
};

enum class Reach : std::uint8_t {
  inside,
  below,    ///< It may be negative.
  beyond,   ///< It may be the size or more.
  unknown,  ///< It comes from data, or from other than integer arithmetic.
};

/// Where `index` lies on an axis of `size`, given `literals`. Named sizes count as at least 1;
/// plans check those that are 0.
Reach reach_of(const Term& index, const Term& size, std::span<const Literal> literals);

}  // namespace tilecast::dsl

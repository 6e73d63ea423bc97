// Integer polynomials, and proofs that one is not negative.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace tilecast::dsl {

/// A product of variables, in ascending order. Those with an even number are never negative.
using Monomial = std::vector<int>;

/// Its arithmetic throws on overflow.
struct Polynomial {
  std::map<Monomial, std::int64_t> terms;  ///< No coefficient is 0.

  Polynomial(std::int64_t coefficient = 0, const Monomial& monomial = {}) {
    if (coefficient != 0) terms[monomial] = coefficient;
  }

  friend bool operator==(const Polynomial&, const Polynomial&) = default;
};

Polynomial operator+(Polynomial a, const Polynomial& b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);
inline Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }

/// Whether `claim` >= 0 is proved for all integers at which every fact is >= 0. It eliminates the
/// variables with the highest numbers first, and gives up after a bounded search.
bool proves(std::span<const Polynomial> facts, const Polynomial& claim);

}  // namespace tilecast::dsl

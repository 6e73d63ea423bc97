// Integer polynomials, and proofs that one is not negative.
#include "dsl/polynomial.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <numeric>
#include <optional>
#include <set>

#include "base/check.h"

namespace tilecast::dsl {
namespace {

using Entry = std::pair<const Monomial, std::int64_t>;

constexpr std::size_t kMostClaims = 400;
constexpr std::size_t kMostTerms = 256;
constexpr std::int64_t kLargest = std::int64_t{1} << 62;

void accumulate(Polynomial& sum, const Monomial& monomial, std::int64_t a, std::int64_t b) {
  std::int64_t& total = sum.terms[monomial];
  check(!__builtin_mul_overflow(a, b, &a) && !__builtin_add_overflow(total, a, &total) &&
            -kLargest < total && total < kLargest && sum.terms.size() <= kMostTerms,
        "its arithmetic is too large");
  if (total == 0) sum.terms.erase(monomial);
}

bool is_natural(const Monomial& monomial) {
  return std::ranges::all_of(monomial, [](int variable) { return variable % 2 == 0; });
}

Monomial without(const Monomial& a, const Monomial& b) {
  Monomial rest;
  std::ranges::set_difference(a, b, std::back_inserter(rest));
  return rest;
}

/// The term that could make `claim` negative and has the highest variable, or null.
const Entry* worst_term(const Polynomial& claim) {
  const auto top = [](const Entry& term) { return term.first.empty() ? -1 : term.first.back(); };
  const Entry* worst = nullptr;
  for (const Entry& term : claim.terms) {
    const bool harmless = term.second > 0 && is_natural(term.first);
    if (!harmless && (worst == nullptr || top(term) >= top(*worst))) worst = &term;
  }
  return worst;
}

/// Whether a lower bound that `fact` gives could help `claim`.
bool raises(const Polynomial& fact, const Polynomial& claim) {
  return std::ranges::any_of(fact.terms, [&](const Entry& bound) {
    return bound.second > 0 && std::ranges::any_of(claim.terms, [&](const Entry& term) {
             return term.second > 0 && without(bound.first, term.first) != bound.first;
           });
  });
}

/// A claim that implies this one, in which `part` of `fact` has cancelled `term`. For integers,
/// c (p + 1) - 1 >= 0 implies p >= 0 for any c >= 0.
std::optional<Polynomial> cancel(const Polynomial& claim, const Entry& term, const Polynomial& fact,
                                 const Entry& part) {
  const bool related =
      part.first.empty()
          ? raises(fact, claim)
          : !term.first.empty() && std::ranges::contains(part.first, term.first.back());
  const Monomial left = without(part.first, term.first);
  const Monomial right = without(term.first, part.first);
  if (!related || (part.second < 0) != (term.second < 0) || !is_natural(left) ||
      !is_natural(right)) {
    return std::nullopt;
  }
  const std::int64_t common = std::gcd(part.second, term.second);
  try {
    return Polynomial(std::abs(part.second) / common, left) * (claim + 1) - 1 -
           Polynomial(std::abs(term.second) / common, right) * fact;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [monomial, coefficient] : b.terms) accumulate(a, monomial, coefficient, 1);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [first, x] : a.terms) {
    for (const auto& [second, y] : b.terms) {
      Monomial both;
      std::ranges::merge(first, second, std::back_inserter(both));
      check(both.size() <= kMaxRank, "its arithmetic is too large");
      accumulate(product, both, x, y);
    }
  }
  return product;
}

bool proves(std::span<const Polynomial> facts, const Polynomial& claim) {
  std::deque<Polynomial> open{claim};
  std::set<std::map<Monomial, std::int64_t>> seen;
  for (; !open.empty(); open.pop_front()) {
    const Entry* term = worst_term(open.front());
    if (term == nullptr) return true;
    for (std::size_t i = 0; i < facts.size() && seen.size() < kMostClaims; ++i) {
      for (const Entry& part : facts[i].terms) {
        const std::optional<Polynomial> next = cancel(open.front(), *term, facts[i], part);
        if (next && seen.insert(next->terms).second) open.push_back(*next);
      }
    }
  }
  return false;
}

}  // namespace tilecast::dsl

// Decides whether an index stays on its axis, whatever the named sizes turn out to be.
//
// An index is a polynomial in axes, sizes and quotients, in each of the cases that its choices
// give.
#include "dsl/index_ranges.h"

#include <algorithm>

#include "base/check.h"
#include "dsl/polynomial.h"

namespace tilecast::dsl {
namespace {

// A value with more cases counts as any integer, and a condition with more as telling nothing.
constexpr std::size_t kMostCases = 16;
constexpr std::size_t kMostOutcomes = 256;

/// Leaves the analysis of what is no integer arithmetic.
struct Opaque {};

struct Case {
  Polynomial value;
  std::vector<Polynomial> facts;  ///< None is negative.
  /// Which of its own cases each part is in. A part that is used twice is in the same one.
  std::map<const TermNode*, int> choices = {};
};
using Cases = std::vector<Case>;

Case given(Case base, Polynomial value, std::initializer_list<Polynomial> facts = {}) {
  base.value = std::move(value);
  base.facts.insert(base.facts.end(), facts);
  return base;
}

/// The cases that `make(a's value, b's value, a case with the facts of both)` gives for all pairs.
Cases combine(const Cases& as, const Cases& bs, const auto& make) {
  Cases all;
  for (const Case& a : as) {
    for (const Case& b : bs) {
      Case both = a;
      const auto agrees = [&](const auto& choice) {
        return both.choices.insert(choice).first->second == choice.second;
      };
      if (!std::ranges::all_of(b.choices, agrees)) continue;
      for (const Polynomial& fact : b.facts) {
        if (!std::ranges::contains(both.facts, fact)) both.facts.push_back(fact);
      }
      std::ranges::move(make(a.value, b.value, both), std::back_inserter(all));
    }
  }
  return all;
}

/// The values of `cases`, where one of `conditions` holds too.
Cases assuming(const Cases& cases, const Cases& conditions) {
  return combine(cases, conditions, [](const Polynomial&, const Polynomial&, const Case& both) {
    return Cases{both};
  });
}

Cases operator|(Cases a, const Cases& b) {
  a.append_range(b);
  return a;
}

class Analysis {
 public:
  const Cases& cases(const Term& term) {
    if (const auto found = cases_.find(term.get()); found != cases_.end()) return found->second;
    if (term->dtype != DType::int64) throw Opaque();
    Cases all = analyse(*term);
    if (all.size() > kMostCases) all = {{variable(false), {}}};
    for (int i = 0; i < count(all); ++i) all[i].choices[term.get()] = i;
    return cases_[term.get()] = std::move(all);
  }

  /// The cases in which `condition` comes out as `holds`, or more.
  const Cases& outcomes(const Term& condition, bool holds) {
    const auto [entry, is_new] = outcomes_.try_emplace({condition.get(), holds}, Cases(1));
    try {
      if (is_new && condition->kind == Kind::apply) entry->second = decide(*condition, holds);
    } catch (const Opaque&) {  // NOLINT(bugprone-empty-catch): it then tells nothing.
    }
    if (entry->second.size() > kMostOutcomes) entry->second = Cases(1);
    return entry->second;
  }

 private:
  Polynomial variable(bool natural) { return {1, {2 * variables_++ + (natural ? 0 : 1)}}; }

  Cases analyse(const TermNode& term) {
    if (term.kind == Kind::constant) return {{term.value.as<int64_t>(), {}}};
    if (term.kind == Kind::size) {
      Polynomial& size = sizes_[term.name];
      if (size.terms.empty()) size = variable(true);
      return {{size, {size - 1}}};
    }
    if (term.kind == Kind::axis) {
      Cases all = cases(term.args[0]);
      const Polynomial axis = variable(true);
      for (Case& one : all) one = given(one, axis, {one.value - 1 - axis});
      return all;
    }
    if (term.kind != Kind::apply) throw Opaque();
    const Terms& args = term.args;
    if (term.fn == Fn::select) {
      return assuming(cases(args[1]), outcomes(args[0], true)) |
             assuming(cases(args[2]), outcomes(args[0], false));
    }
    const Cases& first = cases(args[0]);
    return combine(first, args.size() > 1 ? cases(args[1]) : Cases(1),
                   [&](const Polynomial& a, const Polynomial& b, const Case& both) {
                     return apply(term.fn, a, b, both);
                   });
  }

  Cases apply(Fn fn, const Polynomial& a, const Polynomial& b, const Case& both) {
    switch (fn) {
      case Fn::add: return {given(both, a + b)};
      case Fn::sub: return {given(both, a - b)};
      case Fn::mul: return {given(both, a * b)};
      case Fn::neg: return {given(both, 0 - a)};
      case Fn::abs: return {given(both, a, {a}), given(both, 0 - a, {-1 - a})};
      case Fn::min: return {given(both, a, {b - a}), given(both, b, {a - b - 1})};
      case Fn::max: return {given(both, a, {a - b}), given(both, b, {b - a - 1})};
      case Fn::div:
      case Fn::mod: {
        if (!proves(both.facts, b - 1)) throw Opaque();
        const Polynomial whole = quotient(a, b);
        const Polynomial rest = a - b * whole;
        return {given(both, fn == Fn::div ? whole : rest, {rest, b - 1 - rest})};
      }
      default: throw Opaque();
    }
  }

  Polynomial quotient(const Polynomial& a, const Polynomial& b) {
    Polynomial& known = quotients_[{a.terms, b.terms}];
    if (known.terms.empty()) known = variable(proves({}, a));
    return known;
  }

  Cases decide(const TermNode& condition, bool holds) {
    const Terms& args = condition.args;
    const Fn fn = condition.fn;
    if (fn == Fn::bit_xor && args[1]->kind == Kind::constant) {
      return outcomes(args[0], holds != args[1]->value.as<bool>());
    }
    if (fn == Fn::bit_and || fn == Fn::bit_or) {
      const Cases& a = outcomes(args[0], holds);
      const Cases& b = outcomes(args[1], holds);
      return (fn == Fn::bit_and) == holds ? assuming(a, b) : a | b;
    }
    if (!info(fn).compares) throw Opaque();
    const Cases& first = cases(args[0]);
    return combine(first, cases(args[1]),
                   [&](const Polynomial& a, const Polynomial& b, const Case& both) -> Cases {
                     const Polynomial slack = b - a - (fn == Fn::less ? 1 : 0);
                     if (fn != Fn::equal) return {given(both, 0, {holds ? slack : -1 - slack})};
                     if (holds) return {given(both, 0, {slack, 0 - slack})};
                     return {given(both, 0, {slack - 1}), given(both, 0, {-1 - slack})};
                   });
  }

  using Fraction = std::pair<decltype(Polynomial::terms), decltype(Polynomial::terms)>;

  int variables_ = 0;
  std::map<const TermNode*, Cases> cases_;
  std::map<std::pair<const TermNode*, bool>, Cases> outcomes_;
  std::map<std::string, Polynomial> sizes_;
  std::map<Fraction, Polynomial> quotients_;
};

/// Whether its value is not negative, or it never arises.
bool is_settled(const Case& one) {
  return proves(one.facts, one.value) ||
         std::ranges::any_of(one.facts,
                             [&](const Polynomial& fact) { return proves(one.facts, -1 - fact); });
}

}  // namespace

Reach reach_of(const Term& index, const Term& size, std::span<const Literal> literals) {
  if (index->kind == Kind::axis && same_size(index->args[0], size)) return Reach::inside;
  try {
    Analysis analysis;
    const Cases& sizes = analysis.cases(size);
    Cases positions = analysis.cases(index);
    for (const auto& [condition, holds] : literals) {
      Cases narrowed = assuming(positions, analysis.outcomes(condition, holds));
      if (narrowed.size() <= kMostOutcomes) positions = std::move(narrowed);
    }
    if (!std::ranges::all_of(positions, is_settled)) return Reach::below;
    const Cases room = combine(positions, sizes,
                               [](const Polynomial& at, const Polynomial& end, const Case& both) {
                                 return Cases{given(both, end - 1 - at)};
                               });
    return std::ranges::all_of(room, is_settled) ? Reach::inside : Reach::beyond;
  } catch (const Opaque&) {
    return Reach::unknown;
  }
}

}  // namespace tilecast::dsl

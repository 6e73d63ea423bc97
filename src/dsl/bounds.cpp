// Checks a stage's reads, and makes harmless what `where` computes only to discard it.
#include "dsl/bounds.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "dsl/index_ranges.h"

namespace tilecast::dsl {
namespace {

using Literals = std::vector<Literal>;
/// A value is used only where all the literals of one of these hold.
using Uses = std::vector<Literals>;

constexpr std::size_t kMostUses = 16;
constexpr std::size_t kMostLiterals = 32;

void add_literal(Literals& literals, const Term& condition, bool holds) {
  if (literals.size() >= kMostLiterals) return;
  if (condition->kind == Kind::apply && condition->fn == (holds ? Fn::bit_and : Fn::bit_or)) {
    for (const Term& part : condition->args) add_literal(literals, part, holds);
  } else {
    literals.push_back({condition, holds});
  }
}

bool implies(const Literals& a, const Literals& b) {
  return std::ranges::all_of(b, [&](const Literal& one) { return std::ranges::contains(a, one); });
}

/// Keeps the literals that `value` can be asked about: those on its own axes.
void add_use(Uses& uses, Literals literals, const TermNode& value) {
  std::erase_if(literals, [&](const Literal& one) {
    return !std::ranges::all_of(one.condition->free,
                                [&](const TermNode* axis) { return value.depends_on(axis); });
  });
  if (std::ranges::any_of(uses, [&](const Literals& use) { return implies(literals, use); }))
    return;
  std::erase_if(uses, [&](const Literals& use) { return implies(use, literals); });
  uses.push_back(std::move(literals));
  if (uses.size() > kMostUses) uses = Uses(1);
}

/// Whether these conditions could be what keeps `index` on its axis.
bool narrows(const Literals& literals, const TermNode& index) {
  return std::ranges::any_of(literals, [&](const Literal& one) {
    if (!index.affine) return true;
    const Terms parts = reachable({one.condition}, false);
    const AxisSet& axes = one.condition->free;
    const auto is_shared = [&](const TermNode* axis) { return index.depends_on(axis); };
    return !std::ranges::contains(parts, Kind::read, &TermNode::kind) &&
           (axes.empty() || std::ranges::any_of(axes, is_shared));
  });
}

class Checker {
 public:
  Checker(const Term& body, bool defers) : defers_(defers) {
    uses_[body.get()] = Uses(1);
    const Terms terms = reachable({body}, false);
    for (const Term& term : terms | std::views::reverse) {
      for (int i = 0; !term->is_tensor() && i < count(term->args); ++i) {
        for (Literals literals : uses_[term.get()]) {
          const bool branch = term->kind == Kind::apply && term->fn == Fn::select && i > 0;
          if (branch) add_literal(literals, term->args[0], i == 1);
          add_use(uses_[term->args[i].get()], std::move(literals), *term->args[i]);
        }
      }
    }
  }

  Term checked(const Term& term) {
    if (term->kind < Kind::read) return term;
    // Two reads that each guard the other meet the term as it was written.
    if (const auto [entry, is_new] = done_.emplace(term.get(), term); !is_new) return entry->second;
    TermNode node = *term;
    for (Term& arg : node.args) arg = checked(arg);
    if (node.kind == Kind::read) check_read(term, node);
    const bool divides = node.kind == Kind::apply && (node.fn == Fn::div || node.fn == Fn::mod);
    if (divides && !is_floating(node.dtype) && !node.args[1]->is_size()) {
      node.args[1] = where_used(term, node.args[1], 1);
    }
    const bool same = node.args == term->args && node.padded == 0;
    if (!same && node.kind == Kind::read) node.name = to_string(term);
    return done_[term.get()] = same ? term : finish(node);
  }

 private:
  bool is_guarded(const Term& term) { return !uses_[term.get()].front().empty(); }

  /// `value` where `term` is used, and `otherwise` elsewhere.
  Term where_used(const Term& term, const Term& value, int otherwise) {
    if (!is_guarded(term)) return value;
    Term any;
    for (const Literals& use : uses_[term.get()]) {
      Term all;
      for (const auto& [condition, holds] : use) {
        const Term one =
            holds ? checked(condition) : make_apply(Fn::bit_xor, {checked(condition), true});
        all = all ? make_apply(Fn::bit_and, {all, one}) : one;
      }
      any = any ? make_apply(Fn::bit_or, {any, all}) : all;
    }
    return make_apply(Fn::select, {any, value, otherwise});
  }

  void check_read(const Term& read, TermNode& safe) {
    const TermNode& tensor = *read->args[0];
    if (read->args.size() != tensor.shape.size() + 1) {
      fail(ErrorKind::value, "{} has {} indices, but {} has shape {}", to_string(read),
           read->args.size() - 1, tensor.name, shape_text(tensor));
    }
    for (int axis = 0; axis < count(tensor.shape); ++axis) {
      const Term& index = read->args[axis + 1];
      if (reach_of(index, tensor.shape[axis], {}) == Reach::inside) continue;
      const auto narrows_it = [&](const Literals& use) { return narrows(use, *index); };
      if (defers_ && !std::ranges::all_of(uses_[read.get()], narrows_it)) continue;
      bool proved = true;
      for (const Literals& use : uses_[read.get()]) {
        const Reach reach = reach_of(index, tensor.shape[axis], use);
        if (!defers_ && (reach == Reach::below || reach == Reach::beyond)) {
          refuse(read, axis, reach);
        }
        proved = proved && reach == Reach::inside;
      }
      if (proved && index->affine) {
        safe.padded |= 1U << axis;
      } else {
        safe.args[axis + 1] = where_used(read, safe.args[axis + 1], 0);
      }
    }
  }

  [[noreturn]] static void refuse(const Term& read, int axis, Reach reach) {
    const TermNode& tensor = *read->args[0];
    const Term& index = read->args[axis + 1];
    const auto range = [](const TermNode* one) {
      return fmt::format("0 <= {} < {}", one->name, to_string(one->args[0]));
    };
    fail(ErrorKind::index, "{} can leave {}: {} can be {} on axis {}, of size {}{}{}",
         to_string(read), tensor.name, to_string(index),
         reach == Reach::below ? "negative" : "too large", axis, to_string(tensor.shape[axis]),
         index->free.empty() ? "" : ", for ", join(index->free, range));
  }

  bool defers_;
  std::map<const TermNode*, Uses> uses_;
  std::map<const TermNode*, Term> done_;
};

}  // namespace

Term checked_body(const Term& stage, bool defers) {
  return Checker(stage->args[0], defers).checked(stage->args[0]);
}

}  // namespace tilecast::dsl

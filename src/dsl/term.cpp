// The formulas of the DSL: building and checking them.
#include "dsl/term.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "ops/assemble.h"
#include "ops/eager.h"
#include "tensor/promotion.h"
#include "tensor/values.h"

namespace tilecast::dsl {
namespace {

// Every walk over a formula recurses, and must fit a thread's stack.
constexpr int kDeepest = 1000;

bool is_affine(const TermNode& node) {
  if (node.dtype != DType::int64) return false;
  if (node.kind != Kind::apply) return node.kind <= Kind::axis;
  if (!std::ranges::all_of(node.args, &TermNode::affine)) return false;
  switch (node.fn) {
    case Fn::add:
    case Fn::sub:
    case Fn::neg: return true;
    case Fn::mul: return std::ranges::any_of(node.args, &TermNode::is_size);
    case Fn::div:
    case Fn::mod:
    case Fn::min:
    case Fn::max: return node.free.empty();
    default: return false;
  }
}

void check_value(const Term& term) {
  check(!term->is_tensor(), "{} is a tensor; index it to get a value", term->name);
}

void check_size(const Term& size, std::string_view owner) {
  if (size->is_size() && (size->kind != Kind::constant || size->value.as<int64_t>() >= 0)) return;
  fail(ErrorKind::value,
       "{} is no size for {}: a size is a whole number from 0 on, a named dimension, or "
       "arithmetic on those",
       to_string(size), owner);
}

/// The dtype that `operands` meet in.
DType meeting_dtype(std::span<const Argument> operands) {
  std::optional<DType> met;
  for (const Argument& operand : operands) {
    if (const Term* term = std::get_if<Term>(&operand)) {
      check_value(*term);
      met = met ? promote_types(*met, (*term)->dtype) : (*term)->dtype;
    }
  }
  for (const Argument& operand : operands) {
    const Scalar* number = std::get_if<Scalar>(&operand);
    if (number != nullptr && (!met || kind_rank(number->dtype()) > kind_rank(*met))) {
      met = default_dtype(*number);
    }
  }
  return met.value_or(DType::float32);
}

Term as_term(const Argument& operand, DType dtype) {
  const Term* term = std::get_if<Term>(&operand);
  return term != nullptr ? make_cast(*term, dtype)
                         : make_constant(std::get<Scalar>(operand), dtype);
}

Term apply_in(DType dtype, Fn fn, std::span<const Argument> operands) {
  TermNode node{.kind = Kind::apply, .fn = fn};
  std::vector<DType> dtypes;
  for (const Argument& operand : operands) {
    const bool condition = fn == Fn::select && dtypes.empty();
    node.args.push_back(as_term(operand, dtypes.emplace_back(condition ? DType::boolean : dtype)));
  }
  node.dtype = Expr::of_inputs(fn, dtypes).dtype();
  Term term = finish(std::move(node));
  const auto is_number = [](const Term& arg) { return arg->kind == Kind::constant; };
  if (!term->is_size() || !std::ranges::all_of(term->args, is_number)) return term;
  return make_constant(evaluate(term, {}).value(), DType::int64);
}

Dim floor_quotient(Dim a, Dim b) {
  if (is_size(a) && is_size(b)) return a / b;
  const Dim rest = a - a / b * b;
  return a / b - select(less(b, 0), less(0, rest), less(rest, 0));
}

}  // namespace

bool TermNode::depends_on(const TermNode* axis) const { return std::ranges::contains(free, axis); }

Term finish(TermNode given) {
  const auto node = std::make_shared<TermNode>(std::move(given));
  node->free.clear();
  node->depth = 0;
  for (const Terms* parts : {&node->args, &node->axes, &node->shape}) {
    for (const Term& part : *parts) node->depth = std::max(node->depth, part->depth + 1);
  }
  check_supported(node->depth <= kDeepest, "a formula may be nested {} deep at most", kDeepest);
  for (const Term& arg : node->args) {
    for (const TermNode* axis : arg->free) {
      const bool bound = std::ranges::contains(node->axes, axis, &Term::get);
      if (!bound && !node->depends_on(axis)) node->free.push_back(axis);
    }
  }
  if (node->kind == Kind::axis) node->free = {node.get()};
  node->affine = is_affine(*node);
  return node;
}

Term make_constant(Scalar value, DType dtype) {
  check(fits(value, dtype), "{} is out of range for {}", to_string(value), dtype);
  return finish({.kind = Kind::constant, .dtype = dtype, .value = value});
}

Term make_size(std::string name) { return finish({.kind = Kind::size, .name = std::move(name)}); }

Term make_axis(std::string name, Term extent, bool reduces) {
  check_size(extent, "axis " + name);
  return finish({.kind = Kind::axis,
                 .name = std::move(name),
                 .args = {std::move(extent)},
                 .reduces = reduces});
}

Term make_input(std::string name, DType dtype, Terms shape) {
  if (count(shape) > kMaxRank) throw_rank_limit();
  for (const Term& size : shape) check_size(size, name);
  return finish(
      {.kind = Kind::input, .dtype = dtype, .name = std::move(name), .shape = std::move(shape)});
}

Term make_table(std::string name, const Tensor& values) {
  TermNode node{.kind = Kind::input, .dtype = values.dtype(), .name = std::move(name)};
  for (const int64_t size : values.shape()) node.shape.push_back(make_constant(size, DType::int64));
  node.table = tilecast::evaluate(Copy{}, {&values, 1}, 1, &allocate_unpooled);
  return finish(std::move(node));
}

Term make_stage(std::string name, Terms axes, Term body) {
  if (count(axes) > kMaxRank) throw_rank_limit();
  check_value(body);
  TermNode node{Kind::stage, body->dtype, std::move(name), {std::move(body)}, std::move(axes)};
  for (const Term& axis : node.axes) node.shape.push_back(axis->args[0]);
  Term stage = finish(std::move(node));
  if (stage->free.empty()) return stage;
  fail(ErrorKind::value, "{} = {} uses axis {}, which is not its own and is not reduced over",
       stage->name, to_string(stage->args[0]), stage->free[0]->name);
}

Term make_read(Term tensor, const Terms& indices) {
  TermNode node{.kind = Kind::read, .dtype = tensor->dtype, .args = {std::move(tensor)}};
  for (const Term& index : indices) {
    check_value(index);
    if (!is_integer(index->dtype)) {
      fail(ErrorKind::value, "the index {} into {} is {}, but must be an integer", to_string(index),
           node.args[0]->name, index->dtype);
    }
    node.args.push_back(index);
  }
  return finish(std::move(node));
}

Term make_cast(Term x, DType dtype) {
  check_value(x);
  if (x->dtype == dtype) return x;
  return finish({.kind = Kind::apply, .dtype = dtype, .args = {std::move(x)}, .fn = Fn::cast});
}

Term make_reduce(Reduction reduction, Term body, Terms axes) {
  check_value(body);
  check(!axes.empty(), "a reduction needs an axis");
  for (const Term& axis : axes) {
    if (axis->kind != Kind::axis || !axis->reduces || std::ranges::count(axes, axis) > 1) {
      fail(ErrorKind::value, "cannot reduce {} over {}: name each axis from reduce_axis once",
           to_string(body), to_string(axis));
    }
  }
  if (reduction == Reduction::sum && !is_floating(body->dtype) && body->dtype != DType::uint64) {
    body = make_cast(body, DType::int64);
  }
  const DType dtype = body->dtype;
  return finish({.kind = Kind::reduce,
                 .dtype = dtype,
                 .args = {std::move(body)},
                 .axes = std::move(axes),
                 .reduction = reduction});
}

Term make_apply(Fn fn, std::span<const Argument> operands) {
  const DType met = meeting_dtype(operands.subspan(fn == Fn::select && !operands.empty() ? 1 : 0));
  const std::string_view kinds = info(fn).kinds;
  const DType dtype = kinds == "f" && !is_floating(met)         ? DType::float32
                      : kinds == "iuf" && met == DType::boolean ? DType::int64
                                                                : met;
  return apply_in(dtype, fn, operands);
}

Term make_call(std::string_view function, std::span<const Argument> operands) {
  if (function == "floor_div") {
    Term quotient = make_apply(Fn::div, operands);
    return is_floating(quotient->dtype) ? make_apply(Fn::floor, {quotient}) : quotient;
  }
  auto fn = Fn::select;
  while (info(fn).name != function) fn = static_cast<Fn>(static_cast<int>(fn) + 1);
  const bool widens = fn == Fn::div && !is_floating(meeting_dtype(operands));
  return widens ? apply_in(DType::float32, fn, operands) : make_apply(fn, operands);
}

Terms reachable(const Terms& roots, bool into_stages) {
  Terms found;
  std::unordered_set<const TermNode*> seen;
  const auto visit = [&](const auto& self, const Term& term) -> void {
    if (!seen.insert(term.get()).second) return;
    if (into_stages || !term->is_tensor()) {
      for (const Terms* parts : {&term->shape, &term->axes, &term->args}) {
        for (const Term& part : *parts) self(self, part);
      }
    }
    found.push_back(term);
  };
  for (const Term& root : roots) visit(visit, root);
  return found;
}

bool same_size(const Term& a, const Term& b) {
  return a == b || (a->kind == b->kind && a->name == b->name && a->fn == b->fn &&
                    a->value.as<int64_t>() == b->value.as<int64_t>() &&
                    std::ranges::equal(a->args, b->args, same_size));
}

Dim evaluate(const Term& size, const Sizes& sizes) {
  if (size->kind == Kind::constant) return size->value.as<int64_t>();
  if (size->kind == Kind::size) {
    const auto found = sizes.find(size->name);
    check(found != sizes.end(), "no input has an axis of size {}", size->name);
    return found->second;
  }
  const Dim a = evaluate(size->args.front(), sizes);
  const Dim b = size->args.front() == size->args.back() ? a : evaluate(size->args.back(), sizes);
  switch (size->fn) {
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::neg: return 0 - a;
    case Fn::mul: return a * b;
    case Fn::div: return floor_quotient(a, b);
    case Fn::mod: return a - floor_quotient(a, b) * b;
    case Fn::min: return min(a, b);
    default: return max(a, b);
  }
}

}  // namespace tilecast::dsl

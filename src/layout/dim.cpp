// Dimensions that may be unknown until a plan is made, and the scalar program that computes them.
#include "layout/dim.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace tilecast {
namespace {

std::optional<int64_t> compute(DimOp op, int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  const auto unless = [&](bool undefined) {
    return undefined ? std::nullopt : std::optional(result);
  };
  switch (op) {
    case DimOp::add: return unless(__builtin_add_overflow(a, b, &result));
    case DimOp::sub: return unless(__builtin_sub_overflow(a, b, &result));
    case DimOp::mul: return unless(__builtin_mul_overflow(a, b, &result));
    case DimOp::div:
      if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) return std::nullopt;
      return a / b;
    case DimOp::min: return std::min(a, b);
    case DimOp::max: return std::max(a, b);
    case DimOp::equal: return a == b;
    case DimOp::less: return a < b;
    case DimOp::select: return a != 0 ? b : c;
    case DimOp::broadcast: return a == 1 ? b : a;
    case DimOp::to_int32: return static_cast<std::int32_t>(a);
    case DimOp::symbol:
    case DimOp::opaque: break;
  }
  return std::nullopt;
}

bool gives_size(DimOp op, const std::array<Dim, 3>& args) {
  const bool a = is_size(args[0]);
  const bool b = is_size(args[1]);
  switch (op) {
    case DimOp::add:
    case DimOp::mul:
    case DimOp::div:
    case DimOp::min: return a && b;
    case DimOp::max: return a || b;
    case DimOp::select: return b && is_size(args[2]);
    case DimOp::to_int32:
    case DimOp::sub:
    case DimOp::opaque: return false;
    default: return true;
  }
}

/// Whether `whole` is `part` broadcast against something.
bool absorbs(Dim whole, Dim part) {
  if (whole.known()) return whole != 1;
  const DimProgram::Instruction& made = whole.program()->code()[whole.value()];
  return made.op == DimOp::broadcast && (made.args[0] == part || made.args[1] == part);
}

std::optional<Dim> simplify(DimOp op, Dim a, Dim b, Dim c) {
  switch (op) {
    case DimOp::add:
      if (a == 0) return b;
      [[fallthrough]];
    case DimOp::sub:
      if (b == 0) return a;
      break;
    case DimOp::mul:
      if (a == 1) return b;
      [[fallthrough]];
    case DimOp::div:
      if (b == 1) return a;
      break;
    case DimOp::min:
      if (a == b || a == std::numeric_limits<int64_t>::max()) return b;
      if ((a == 0 && is_size(b)) || (b == 0 && is_size(a))) return 0;
      break;
    case DimOp::max:
      if (a == b || (b == 0 && is_size(a))) return a;
      break;
    case DimOp::equal:
      if (a == b) return 1;
      if (is_size(a) && below(b, 0)) return 0;
      break;
    case DimOp::less:
      if (is_size(a) && below(b, 1)) return 0;
      break;
    case DimOp::select:
      if (a.known()) return a != 0 ? b : c;
      if (b == c) return b;
      break;
    case DimOp::broadcast:
      if (a == b || b == 1 || absorbs(a, b)) return a;
      if (a == 1 || absorbs(b, a)) return b;
      break;
    default: break;
  }
  return std::nullopt;
}

}  // namespace

bool Dim::evaluable() const { return known() || program_->code()[value_].evaluable; }

bool is_size(Dim dim) {
  return dim.known() ? dim.value() >= 0 : dim.program()->code()[dim.value()].is_size;
}

template <>
const Dim& Shape::operator[](int64_t axis) const {
  check(0 <= axis && axis < size(), "a value of shape {} has too few axes", *this);
  return data()[axis];
}

Dim apply(DimOp op, Dim a, Dim b, Dim c) {
  DimProgram* program = !a.known() ? a.program() : !b.known() ? b.program() : c.program();
  if (program == nullptr) {
    const auto result = compute(op, a.value(), b.value(), c.value());
    if (!result) fail(ErrorKind::value, "shape arithmetic overflows or has a division by zero");
    return *result;
  }
  if (const auto simpler = simplify(op, a, b, c)) return *simpler;
  return program->append(op, {a, b, c});
}

bool may_be_equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return !differ(x, y); });
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (int i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const Dim x = a[a.size() - i];
    const Dim y = b[b.size() - i];
    if (differ(x, y) && x != 1 && y != 1) return std::nullopt;
    result[result.size() - i] = apply(DimOp::broadcast, x, y);
  }
  return result;
}

bool is_known(const Shape& shape) { return std::ranges::all_of(shape, &Dim::known); }

Dims numbers_of(const Shape& shape) {
  assert(is_known(shape));
  Dims dims;
  for (const Dim dim : shape) dims.push_back(dim.value());
  return dims;
}

std::string to_string(Dim dim) { return dim.known() ? std::to_string(dim.value()) : "?"; }

std::string to_string(const Shape& shape) { return "[" + join(shape) + "]"; }

Dim DimProgram::append(DimOp op, const std::array<Dim, 3>& args) {
  std::array<int64_t, 7> key{static_cast<int64_t>(op)};
  for (int i = 0; i < 3; ++i) {
    key[1 + 2 * i] = args[i].known() ? 0 : 1;
    key[2 + 2 * i] = args[i].value();
  }
  const auto [entry, added] = ids_.try_emplace(key, count(code_));
  if (added) {
    const bool evaluable = op != DimOp::opaque && std::ranges::all_of(args, &Dim::evaluable);
    code_.push_back({op, args, evaluable, gives_size(op, args)});
  }
  return {this, entry->second};
}

std::vector<std::optional<int64_t>> DimProgram::evaluate(std::span<const int64_t> symbols) const {
  std::vector<std::optional<int64_t>> values;
  values.reserve(code_.size());
  const auto value_of = [&](Dim dim) { return dim.known() ? dim.value() : values[dim.value()]; };
  for (const auto& [op, args, evaluable, is_size] : code_) {
    const std::optional<int64_t> a = value_of(args[0]);
    const std::optional<int64_t> b = value_of(args[1]);
    const std::optional<int64_t> c = value_of(args[2]);
    if (op == DimOp::symbol) {
      values.emplace_back(symbols[args[0].value()]);
    } else {
      values.push_back(a && b && c ? compute(op, *a, *b, *c) : std::nullopt);
    }
  }
  return values;
}

}  // namespace tilecast

// The element expression IR: what to compute at one position from the inputs at that position.
#pragma once

#include <tilecast/dtype.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"

namespace tilecast {

/// The numbers are stored in files: new functions go at the end, here and in the table of expr.cpp.
enum class Fn : std::uint8_t {
  input,
  constant,
  cast,
  select,
  add,
  sub,
  mul,
  div,   ///< Truncates integers.
  mod,   ///< Has the divisor's sign.
  fmod,  ///< Has the dividend's sign.
  pow,
  min,
  max,
  equal,
  less,
  less_equal,
  bit_and,
  bit_or,
  bit_xor,
  neg,
  abs,
  floor,
  ceil,
  round,  ///< Halves go to even.
  sqrt,
  exp,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  gelu,
  silu,
  atan,
  shift_left,   ///< By 0 to 31 bits, or to 63 for uint32 and 64-bit integers; other counts wrap.
  shift_right,  ///< Likewise. It keeps the sign.
};

struct FnInfo {
  std::string_view name;
  int arity;
  std::string_view kinds;  ///< The DTypeInfo::kind letters that its operands may have.
  bool compares = false;
};

/// Throws for a number that names no function.
const FnInfo& info(Fn fn);

struct Instruction {
  Fn fn;
  DType dtype;
  std::array<int, 3> args{-1, -1, -1};  ///< Earlier instructions.
  std::int64_t payload = 0;             ///< An input's index, an integer, or the bits of a double.

  /// A constant's value.
  double number() const;

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// An immutable, type-checked list of instructions without repeats. The last is the result.
/// Every result is rounded or wrapped to its dtype, so fusing expressions changes no answer.
class Expr {
 public:
  static Expr input(int index, DType dtype);
  static Expr constant(DType dtype, double value);
  /// A constant of an integer or bool dtype, exact over all 64 bits.
  static Expr integer(DType dtype, std::int64_t value);
  static Expr apply(Fn fn, std::span<const Expr> args);
  static Expr apply(Fn fn, std::initializer_list<Expr> args) {
    return apply(fn, std::span(args.begin(), args.size()));
  }
  /// `fn` of inputs 0, 1, ... with these dtypes.
  static Expr of_inputs(Fn fn, std::span<const DType> dtypes);

  Expr cast(DType dtype) const;
  /// A constant of this expression's dtype.
  Expr like(double value) const { return constant(dtype(), value); }

  std::span<const Instruction> code() const { return code_; }
  const Instruction& result() const { return code_.back(); }
  DType dtype() const { return result().dtype; }

  /// Puts `replace(i)`, wherever that gives something, in the place of instruction i.
  Expr rewrite(FunctionRef<std::optional<Expr>(int)> replace) const;
  /// Puts `inputs[i]` in the place of input i.
  Expr substitute(std::span<const Expr> inputs) const;

  friend bool operator==(const Expr&, const Expr&) = default;

 private:
  Expr() = default;
  int append(const Instruction& instruction);
  int append(const Expr& other);

  std::vector<Instruction> code_;
};

/// As in "max(add($0, $1), 0)". A value that is used twice is named first: "t2 = ...; ".
std::string to_string(const Expr& expr);

}  // namespace tilecast

// Dimensions that may be unknown until a plan is made, and the scalar program that computes them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/integers.h"

namespace tilecast {

class DimProgram;

/// The numbers are stored in files: new operations go at the end.
enum class DimOp : std::uint8_t {
  symbol,  ///< A dynamic axis of a graph input.
  opaque,  ///< Depends on data, and cannot be evaluated.
  add,
  sub,
  mul,
  div,  ///< Truncates.
  min,
  max,
  equal,
  less,
  select,
  broadcast,  ///< The size that two broadcast sizes give.
  to_int32,
};

/// A number, or the id of a value in a DimProgram. Arithmetic on numbers gives numbers, so one
/// shape rule serves both compiling and planning.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t number) : value_(number) {}

  bool known() const { return program_ == nullptr; }
  /// The number, or the id.
  int64_t value() const { return value_; }
  DimProgram* program() const { return program_; }
  /// Whether the graph inputs' shapes alone determine it.
  bool evaluable() const;

  /// True only where equality is proved.
  friend bool operator==(const Dim&, const Dim&) = default;

 private:
  friend class DimProgram;
  Dim(DimProgram* program, int64_t id) : value_(id), program_(program) {}

  int64_t value_ = 0;
  DimProgram* program_ = nullptr;
};

using Shape = PerAxis<Dim>;

// A file can give any value any rank, so asking a shape for an axis that it lacks is an error.
template <>
const Dim& Shape::operator[](int64_t axis) const;
template <>
inline Dim& Shape::operator[](int64_t axis) {
  return const_cast<Dim&>(std::as_const(*this)[axis]);
}

/// Throws where the operands are numbers and the result is undefined.
Dim apply(DimOp op, Dim a, Dim b = 0, Dim c = 0);

inline Dim operator+(Dim a, Dim b) { return apply(DimOp::add, a, b); }
inline Dim operator-(Dim a, Dim b) { return apply(DimOp::sub, a, b); }
inline Dim operator*(Dim a, Dim b) { return apply(DimOp::mul, a, b); }
inline Dim operator/(Dim a, Dim b) { return apply(DimOp::div, a, b); }
inline Dim min(Dim a, Dim b) { return apply(DimOp::min, a, b); }
inline Dim max(Dim a, Dim b) { return apply(DimOp::max, a, b); }
inline Dim equal(Dim a, Dim b) { return apply(DimOp::equal, a, b); }
inline Dim less(Dim a, Dim b) { return apply(DimOp::less, a, b); }
inline Dim select(Dim condition, Dim a, Dim b) { return apply(DimOp::select, condition, a, b); }

/// Whether `dim` is proved not to be negative.
bool is_size(Dim dim);
/// Whether the two are proved to be unequal.
inline bool differ(Dim a, Dim b) { return a.known() && b.known() && a != b; }
/// Whether `a` is proved to be less than `b`.
inline bool below(Dim a, Dim b) { return a.known() && b.known() && a.value() < b.value(); }

/// False where the shapes are proved to be unequal.
bool may_be_equal(const Shape& a, const Shape& b);

/// The shape that both broadcast to, or nothing where they are proved not to.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

inline Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }
/// Whether a shape has nothing but numbers.
bool is_known(const Shape& shape);
/// The numbers of such a shape.
Dims numbers_of(const Shape& shape);

/// A number, or "?".
std::string to_string(Dim dim);
std::string to_string(const Shape& shape);

/// Straight-line integer code from the graph inputs' dynamic axes to every other dimension.
/// Equal instructions share an id, which is how equality is proved.
class DimProgram {
 public:
  struct Instruction {
    DimOp op;
    std::array<Dim, 3> args;
    bool evaluable;
    bool is_size;
  };

  DimProgram() = default;
  DimProgram(const DimProgram&) = delete;
  DimProgram& operator=(const DimProgram&) = delete;

  Dim symbol(int64_t index) { return append(DimOp::symbol, {index, 0, 0}); }
  Dim opaque() { return append(DimOp::opaque, {count(code_), 0, 0}); }
  Dim append(DimOp op, const std::array<Dim, 3>& args);

  std::span<const Instruction> code() const { return code_; }

  /// The value of every id. It is missing where it is opaque or undefined, as after a division by
  /// zero; that is an error only if the value is used.
  std::vector<std::optional<int64_t>> evaluate(std::span<const int64_t> symbols) const;

 private:
  std::vector<Instruction> code_;
  std::map<std::array<int64_t, 7>, int64_t> ids_;
};

}  // namespace tilecast

template <>
struct fmt::formatter<tilecast::Dim> : tilecast::ToStringFormatter<tilecast::Dim> {};

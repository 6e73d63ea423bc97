// The formulas of the DSL as their author wrote them: tensors, axes and values at a position.
#pragma once

#include <tilecast/tensor.h>

#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "expr/expr.h"
#include "kernels/reduce.h"
#include "layout/dim.h"

namespace tilecast::dsl {

struct TermNode;
using Term = std::shared_ptr<const TermNode>;
using Terms = std::vector<Term>;
using AxisSet = std::vector<const TermNode*>;

enum class Kind : std::uint8_t {
  constant,
  size,    ///< A named dynamic dimension. Equal names stand for one size.
  axis,    ///< It runs from 0 up to args[0].
  input,   ///< A placeholder, or a constant `table`.
  stage,   ///< A tensor that is args[0] at each position of `axes`.
  read,    ///< The tensor args[0] at the positions from args[1] on.
  apply,   ///< `fn` of `args`. Unlike in an Expr, integer division rounds down.
  reduce,  ///< args[0] over `axes`.
};

struct TermNode {
  Kind kind;
  DType dtype = DType::int64;
  std::string name = {};
  Terms args = {}, axes = {}, shape = {};
  Fn fn = Fn::input;
  Reduction reduction = Reduction::sum;
  Scalar value = 0;
  Tensor table = {};
  bool reduces = false;      ///< Of an axis: whether it is one for reductions.
  std::uint32_t padded = 0;  ///< Of a read: the axes that it leaves where its value is not used.

  // `finish` works these out.
  AxisSet free = {};    ///< The axes that the value depends on, in the order of their first use.
  bool affine = false;  ///< A sum of axes times sizes, plus a size.
  int depth = 0;        ///< Greater than that of all that it refers to.

  bool is_size() const { return affine && free.empty(); }
  bool is_tensor() const { return kind == Kind::input || kind == Kind::stage; }
  bool depends_on(const TermNode* axis) const;
};

Term finish(TermNode given);

// Each of these checks its operands.

Term make_constant(Scalar value, DType dtype);
Term make_size(std::string name);
Term make_axis(std::string name, Term extent, bool reduces);
Term make_input(std::string name, DType dtype, Terms shape);
Term make_table(std::string name, const Tensor& values);
Term make_stage(std::string name, Terms axes, Term body);
Term make_read(Term tensor, const Terms& indices);
Term make_cast(Term x, DType dtype);
Term make_reduce(Reduction reduction, Term body, Terms axes);

/// A number takes the dtype of the terms beside it, unless it is of a higher kind.
using Argument = std::variant<Term, Scalar>;
/// Promotes the operands as eager calls do.
Term make_apply(Fn fn, std::span<const Argument> operands);
inline Term make_apply(Fn fn, std::initializer_list<Argument> operands) {
  return make_apply(fn, std::span(operands.begin(), operands.size()));
}
/// The same for an element function by name, or for "floor_div". "div" is true division.
Term make_call(std::string_view function, std::span<const Argument> operands);

/// As in "a[i, j] + b[j, i]", and cut short if it is long. A tensor is its name.
std::string to_string(const Term& term);

/// As in "[n, 4]".
std::string shape_text(const TermNode& tensor);

/// `roots` and what they refer to, each once and before all that refers to it. It goes on into the
/// bodies of stages that are read only if `into_stages`.
Terms reachable(const Terms& roots, bool into_stages);

/// Whether two sizes are written alike.
bool same_size(const Term& a, const Term& b);

using Sizes = std::map<std::string, Dim, std::less<>>;
/// The value of a term that is a size.
Dim evaluate(const Term& size, const Sizes& sizes);

}  // namespace tilecast::dsl

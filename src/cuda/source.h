// Writing a kernel's text. Sizes and strides become arguments, so that one text serves many shapes.
#pragma once

#include <string>
#include <vector>

#include "base/check.h"
#include "expr/expr.h"
#include "kernels/kernel.h"
#include "layout/axes.h"

namespace tilecast::cuda {

/// The threads of a block, unless a kernel has a reason for others.
inline constexpr int kBlock = 256;
/// About so many threads keep a large GPU's memory busy.
inline constexpr int64_t kFullGrid = 1 << 17;

/// How an operand lies around the axis along which a thread takes packs.
struct Pitch {
  int64_t inner = 0;
  int64_t outer = 0;  ///< Divides every other stride.

  /// The last of `strides` is the inner one.
  explicit Pitch(const Dims& strides, int64_t other = 0);
  bool takes_whole(int width) const { return inner == 1 && outer % width == 0; }
};

/// The widest pack of `size` elements of any of `dtypes` that `lead` takes whole.
int pack_width(int64_t size, std::span<const DType> dtypes, Pitch lead);

/// `axes` with at least one axis.
MergedAxes with_an_axis(MergedAxes axes);
/// The same, with a step along the last axis being one pack.
MergedAxes in_packs(MergedAxes axes, int width);

/// The names of the types that `dtype` is stored and computed in, and the conversions.
std::string stored_type(DType dtype);
std::string compute_type(DType dtype);
std::string widened(DType dtype, std::string_view stored);
std::string narrowed(DType dtype, std::string_view computed);

using Names = std::vector<std::string>;

/// In the text, p0 is the output, p1 and so on are the inputs, and `fault` is the Fault.
class Source {
 public:
  /// `name` is a literal, and `dtypes` are those of the operands.
  Source(std::string_view name, std::span<const DType> dtypes, int threads = kBlock);

  /// Counts in 64 bits if any of these needs it.
  void cover(std::span<const Layout> layouts);
  void include(std::string_view header) { includes_ += fmt::format("#include \"{}\"\n", header); }
  void may_fault() { may_fault_ = true; }

  template <class... Args>
  void line(fmt::format_string<const Args&...> format, const Args&... args) {
    body_ += fmt::vformat(format, fmt::make_format_args(args...)) + "\n";
  }
  /// A line that opens a block.
  template <class... Args>
  void open(fmt::format_string<const Args&...> format, const Args&... args) {
    body_ += fmt::vformat(format, fmt::make_format_args(args...)) + " {\n";
  }
  /// Opens an unrolled loop of `variable` from 0 up to `count`.
  void repeat(std::string_view variable, int64_t count);
  void close(int blocks = 1);

  /// An argument of type I. `stride` keeps 0 and 1 in the text.
  std::string number(int64_t value);
  std::string stride(int64_t value);
  /// Declares a constant, and gives its name.
  std::string define(std::string_view type, std::string_view value);
  /// This thread's number in the grid. Those from `size` on return.
  std::string thread_below(int64_t size);

  /// The position on each axis of element `index` of `shape`.
  Names unravel(std::string index, const Dims& shape);
  std::string offset(const Names& positions, const Dims& strides);

  /// As in "<4, true>", for the prelude's load and store. A whole pack needs alignment.
  std::string pack_form(int operand, int width, Pitch pitch);
  std::string load(int operand, std::string_view offset, int width, Pitch pitch);
  void store(std::string_view offset, int width, Pitch pitch, std::string_view pack);

  /// Computes `expr` in its compute type, from `input(i, dtype)` in that of input i.
  std::string evaluate(const Expr& expr, FunctionRef<std::string(int, DType)> input);
  /// The same from stored values, as a stored value.
  std::string map(const Expr& expr, FunctionRef<std::string(int)> stored);

  Kernel kernel(int64_t blocks, int64_t flops = 0, int shared_bytes = 0) const;
  /// With a thread for each of `size`.
  Kernel kernel_for(int64_t size, int64_t flops = 0) const {
    return kernel(ceil_div(size, threads_), flops);
  }

 private:
  std::string apply(const Instruction& step, std::span<const Instruction> code,
                    const Names& values);
  std::string text() const;

  std::string_view name_;
  std::vector<DType> dtypes_;
  int threads_;
  std::vector<int64_t> alignments_, numbers_;
  std::string includes_, body_;
  int names_ = 0;
  bool wide_ = false;
  bool may_fault_ = false;
};

/// A constant of the compute type of `dtype`, by its bits.
std::string literal(DType dtype, double value);

}  // namespace tilecast::cuda

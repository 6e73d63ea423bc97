// What is known of a value, and an operator's view of that while it infers its result.
#pragma once

#include <tilecast/tensor.h>

#include <exception>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "layout/dim.h"

namespace tilecast {

struct Fact {
  DType dtype = DType::float32;
  std::optional<Shape> shape;  ///< Missing where even the rank depends on data.
  Tensor constant;             ///< Defined where the value is known.
  /// For a small integer tensor that was computed from shapes: its elements in row-major order.
  std::optional<std::vector<Dim>> elements;
  std::string_view name;
};

/// Leaves `infer` when the result's rank cannot be known until a plan is made.
struct Undecided : std::exception {};

/// The result has the dtype of input 0 unless another is set, which must happen before any shape
/// is read.
class Inference {
 public:
  /// `dims` may be null if all shapes, and the values that the operator reads, are known.
  Inference(std::span<const Fact* const> inputs, DimProgram* dims) : inputs_(inputs), dims_(dims) {
    if (!inputs.empty()) result_.dtype = inputs[0]->dtype;
  }

  int inputs() const { return count(inputs_); }
  const Fact& fact(int input) const;
  DType dtype(int input) const { return fact(input).dtype; }
  const Shape& shape(int input) const;
  int rank(int input) const { return shape(input).size(); }
  /// As in `"x" (shape [1, 32, 56, 56])`.
  std::string describe(int input) const;

  /// The elements of a short integer input. Those that depend on data are opaque.
  std::vector<Dim> elements(int input) const;
  /// The same, but all must be numbers.
  std::vector<int64_t> integers(int input) const;
  /// Whether it is for concrete shapes, and not for a node of a graph.
  bool is_concrete() const { return dims_ == nullptr; }
  /// A dimension that depends on data.
  Dim unknown() const { return dims_->opaque(); }

  /// Throws unless the inputs from `first` up to `last` have the dtype of input 0.
  void expect_same_dtype(int first, int last) const;
  /// Throws unless input 0 is float32, or a 16-bit float that can be computed as float32.
  void expect_float32() const;
  void expect_floats(int input) const;
  void expect_integers(int input) const;

  void set_dtype(DType dtype) { result_.dtype = dtype; }
  void set_shape(const Shape& shape);
  void set_elements(std::vector<Dim> elements) { result_.elements = std::move(elements); }
  /// Sets the shape to `shape` broadcast against the inputs from `first` on.
  void set_broadcast_shape(Shape shape, int first);

  const Fact& result() const { return result_; }

 private:
  std::span<const Fact* const> inputs_;
  DimProgram* dims_;
  Fact result_;
};

/// No shape or list of pads is longer, so no longer tensor is tracked element by element.
inline constexpr int64_t kMaxTrackedElements = int64_t{4} * kMaxRank;

/// The elements of a short integer or bool value, if they are constant or come from shapes.
std::optional<std::vector<Dim>> tracked_elements(const Fact& fact);

}  // namespace tilecast

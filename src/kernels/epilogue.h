// What happens to a product on its way out, split between registers and the interpreter.
#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>

#include "kernels/expr_program.h"
#include "kernels/integer_epilogue.h"
#include "kernels/microkernel.h"

namespace tilecast {

/// The expression that leaves a product as it is.
inline Expr no_epilogue() { return Expr::input(0, DType::float32); }

/// The instruction that reads the product, which is input 0.
int product_in(std::span<const Instruction> code);
/// The product that `epilogue` starts from, as it is.
inline Expr bare_product(const Expr& epilogue) {
  return Expr::input(0, epilogue.code()[product_in(epilogue.code())].dtype);
}
/// The one instruction that uses `value`, once; or -1.
int sole_user(std::span<const Instruction> code, int value);

class Epilogue {
 public:
  /// Input 0 of `expr` is the product, and `extras` are the layouts of the others, with the
  /// product's columns as their last axis.
  Epilogue(const Expr& expr, std::span<const Layout> extras);

  int64_t scratch_bytes() const {
    return integer_ ? integer_->scratch_bytes() : rest_ ? rest_->scratch_bytes() : 0;
  }
  /// For a product of int32, whose sums are kept apart from C, this does all the work.
  const std::optional<IntegerEpilogue>& of_integers() const { return integer_; }
  int64_t result_size() const { return result_size_; }
  /// Whether an extra is still read after C has been written.
  bool reads_extras_late() const { return reads_extras_late_; }
  /// The element size of extra operand `i`.
  int64_t size(int i) const { return sizes_[i]; }

  using Planes = std::array<Plane, kMaxOperands - 1>;
  /// C and the extras, each [1, rows, columns], from this row and column on.
  Planes planes_at(std::byte* c, const Layout& c_layout, std::byte* const* extras,
                   std::span<const Layout> extra_layouts, int64_t row, int64_t column) const {
    const auto plane = [&](std::byte* data, const Layout& layout, int64_t size) {
      return Plane{data, layout.strides[1], layout.strides[2]}.from(row, column, size);
    };
    Planes planes;
    planes[0] = plane(c, c_layout, sizeof(float));
    for (int i = 0; i < count(sizes_); ++i) {
      planes[1 + i] = plane(extras[i], extra_layouts[i], sizes_[i]);
    }
    return planes;
  }

  /// Sets the tile's output, addends and bounds for one of the passes that add up to the product.
  /// `planes` are C and then the extras, each from the tile's first element on.
  void configure(Tile& tile, const Plane* planes, bool first_pass, bool last_pass) const {
    tile.c = planes[0].as<float>();
    tile.c_stride = planes[0].row_stride;
    tile.addends = {};
    if (!first_pass) tile.addends[0] = {tile.c, tile.c_stride};
    for (int i = 0; first_pass && i < addend_count_; ++i) {
      tile.addends[i] = {planes[addends_[i]].as<float>(), planes[addends_[i]].row_stride};
    }
    tile.clamps = last_pass && clamps_;
    tile.low = low_;
    tile.high = high_;
  }

  /// Applies to a finished block of C, while it is in L1, what the registers did not.
  void finish(const Plane* planes, int64_t rows, int64_t columns, std::byte* scratch) const {
    if (!rest_) return;
    std::array<Plane, kMaxOperands> operands;
    operands[0] = planes[0];
    std::copy_n(planes, 1 + sizes_.size(), operands.begin() + 1);
    rest_->run(operands.data(), rows, columns, scratch);
  }

 private:
  bool take(Fn fn, const Instruction& other, std::span<const Layout> extras);

  std::vector<int64_t> sizes_;
  int64_t result_size_;
  std::array<int, 2> addends_{};  // Input numbers.
  int addend_count_ = 0;
  bool reads_extras_late_ = false;
  bool clamps_ = false;
  float low_ = -std::numeric_limits<float>::infinity();
  float high_ = std::numeric_limits<float>::infinity();
  std::optional<ExprProgram> rest_;
  std::optional<IntegerEpilogue> integer_;
};

}  // namespace tilecast

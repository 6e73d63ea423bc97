// Matrix products.
#pragma once

#include "layout/tiling.h"
#include "ops/op.h"

namespace tilecast {

class Epilogue;
class Schedule;
struct InPlace;
struct Product;

/// [batch..., depth, columns] as [batch..., panels, depth, 16], the form that weights are kept in.
struct PackPanels {
  static constexpr std::string_view kName = "PackPanels";
  static void infer(Inference& in);
  static Operand prepare(Call& call);
};

/// NumPy's matmul. Inputs: A, B, and those of the epilogue. A constant matrix B may be of 16-bit
/// floats beside an A of float32.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  static constexpr bool kFloat32 = true;
  int64_t packed_columns = 0;  ///< If not 0, B is one matrix of so many columns, in panels.
  Expr epilogue = Expr::input(0, DType::float32);
  int64_t int16_depth = 0;  ///< If not 0, A and B come from Quantize with so many words in blocks.
  Tiling tiling = {};       ///< Its axes are the depth, the rows and the columns.

  void attributes(Attributes& visit) {
    visit("packed_columns", packed_columns);
    visit("epilogue", epilogue);
    visit("int16_depth", int16_depth);
    tiling.attributes(visit);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  static int whole_axes(const Inference& in, int input) {
    return in.rank(0) < 2 || in.rank(1) < 2 ? kMaxRank : input == 1 ? 2 : 1;
  }
  std::optional<Packing> pack(const Inference& in) const;
};

/// The shape of input 0 times matrices of shape `b`.
Shape matmul_shape(const Inference& in, const Shape& b);

/// Throws unless the weights, input 1, have the dtype of input 0, or else are 16-bit floats beside
/// float32 that are `packed` or will be.
void check_weight_dtype(const Inference& in, bool packed);

/// Launches a product in the form that `product` gives, without its layouts. `a` and `b` stand for
/// the call's first two inputs.
Operand launch_matmul(Call& call, const Operand& a, const Operand& b, Product product,
                      const Expr& epilogue);

/// Which inputs of a product with this epilogue its result may overwrite.
InPlace in_place_of(const Epilogue& epilogue);

/// [batch..., rows..., columns] as [batch..., panels, rows..., 16].
Operand copy_into_panels(Schedule& schedule, const Operand& matrices, int batch_axes);

/// Launches the matrix engine on C, A, B and the extras of `epilogue`.
void launch_product(Schedule& schedule, std::string_view name, Product product,
                    const Expr& epilogue, std::span<const Operand> operands);

/// The shape that PackPanels gives.
Shape panel_shape(const Shape& matrices);
/// Whether input `input` is a constant of `shape` that lies as kernels read packed weights.
bool is_packed(const Inference& in, int input, const Shape& shape);

/// Throws unless input `input` is what PackPanels makes of matrices of this shape.
void check_panels(const Inference& in, int input, const Shape& matrices);

}  // namespace tilecast

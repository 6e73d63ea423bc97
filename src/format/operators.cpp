// The operators that a .tcm file may name.
#include "format/operators.h"

#include <algorithm>
#include <vector>

#include "ops/affine.h"
#include "ops/assemble.h"
#include "ops/attention.h"
#include "ops/bit_cast.h"
#include "ops/bundles.h"
#include "ops/byte_products.h"
#include "ops/cache.h"
#include "ops/coded_matmul.h"
#include "ops/control.h"
#include "ops/conv.h"
#include "ops/conv_transpose.h"
#include "ops/determinant.h"
#include "ops/elementwise.h"
#include "ops/expect.h"
#include "ops/fold.h"
#include "ops/fourier.h"
#include "ops/indexing.h"
#include "ops/linear_quantization.h"
#include "ops/matmul.h"
#include "ops/moments.h"
#include "ops/nonzero.h"
#include "ops/normalize.h"
#include "ops/plugin_op.h"
#include "ops/pool.h"
#include "ops/pool_indices.h"
#include "ops/quantize.h"
#include "ops/random.h"
#include "ops/recurrence.h"
#include "ops/reduce.h"
#include "ops/regions.h"
#include "ops/resize.h"
#include "ops/sort.h"
#include "ops/unfold.h"
#include "ops/views.h"
#include "ops/wide_conv.h"

namespace tilecast::tcm {

Op operator_named(std::string_view name) {
  static const std::vector<Op> operators{
      Arange{},         ArgExtreme{},
      Attention{},      Concat{},
      Conv{},           Copy{},
      CumSum{},         Elementwise{},
      Expand{},         Flatten{},
      Gather{},         GatherElements{},
      GatherND{},       MatMul{},
      Normalize{},      Pad{},
      Pool{},           Quantize{},
      Reduce{},         Repeat{},
      Reshape{},        ScatterElements{},
      ScatterND{},      ShapeOf{},
      Slice{},          Softmax{},
      Split{},          Squeeze{},
      Transpose{},      Unsqueeze{},
      AdaptivePool{},   ArgSort{},
      ConvTranspose{},  Resize{},
      Take{},           WriteCache{},
      Moments{},        Unfold{},
      Expect{},         After{},
      AffineView{},     Fold{},
      PluginOp{},       BitCast{},
      Carried{},        Choose{},
      Collected{},      Determinant{},
      Entropy{},        Fourier{},
      JoinBundle{},     LoopEnd{},
      LoopStart{},      NonZero{},
      PoolIndices{},    Recur{},
      RegionPool{},     SplitFlat{},
      Suppress{},       Uniform{},
      WideConv{},       ByteConv{},
      ByteMatMul{},     ByteRange{},
      CodedMatMul{},    DequantizeLinear{},
      QuantizeLinear{},
  };
  const auto found = std::ranges::find(operators, name, &Op::name);
  check_supported(found != operators.end(),
                  "operator \"{}\" is not supported in .tcm files by this version", name);
  return *found;
}

}  // namespace tilecast::tcm

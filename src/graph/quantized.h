// Products of quantised values, composed from the operators that the matrix engine runs.
#pragma once

#include "graph/builder.h"
#include "kernels/narrow_weights.h"
#include "ops/window.h"

namespace tilecast {

/// int8 or uint8, with a zero point of the same dtype that broadcasts against them.
struct Bytes {
  Node* values;
  Node* zero;
};

constexpr bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

/// From int8 to uint8 or back, with 128 between them. With its zero point treated alike, a value
/// keeps its meaning.
Expr flip_sign(const Expr& byte);
Node* flip_sign(Builder& b, Node* bytes);

/// The matmul, in int32, of both less their zero points, which are the same along the depth.
Node* integer_matmul(Builder& b, Bytes left, Bytes right);

/// The same for a convolution. The image has one zero point, and the filters one or a list.
Node* integer_conv(Builder& b, Window window, int64_t groups, Bytes image, Bytes filters);

/// Constant weights [depth, columns] in blocks along the depth.
struct Codes {
  WeightFormat::Kind kind;
  int64_t depth;
  int64_t block;      ///< One block may be longer than the depth.
  Node* bytes;        ///< uint8 [columns, ...], which hold the codes from the low bits up.
  Node* scales;       ///< [columns, blocks]
  Node* zero_points;  ///< uint8 of the same shape, or null for the middle of the codes' range.

  /// Whether the matrix engine can read blocks of this length.
  bool suit_engine() const;
};

Node* coded_matmul(Builder& b, Node* a, const Codes& codes);

}  // namespace tilecast

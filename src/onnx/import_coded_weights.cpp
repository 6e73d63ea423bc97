// Importers of ONNX Runtime's operators on weights that are packed as codes of a few bits.
#include <algorithm>
#include <limits>
#include <numeric>

#include "expr/formulas.h"
#include "graph/quantized.h"
#include "layout/axes.h"
#include "onnx/import_quantized.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast::onnx {
namespace {

using Args = std::span<const Expr>;
using Kind = WeightFormat::Kind;

int64_t positive(NodeImporter& n, std::string_view name, std::optional<int64_t> usual = {}) {
  const int64_t value = usual ? n.integer(name, *usual) : n.integer(name);
  check(0 < value && value <= std::numeric_limits<std::int32_t>::max(),
        "{} is {}, but must be from 1 to 2^31 - 1", name, value);
  return value;
}

int64_t bits_of(NodeImporter& n) {
  const int64_t bits = n.integer("bits", 4);
  check_supported(bits == 2 || bits == 4 || bits == 8, "bits={} is not supported; 2, 4 and 8 are",
                  bits);
  return bits;
}

/// The first `size` codes along the last axis of `bytes`, in a byte each.
Node* unpack_codes(Builder& b, Node* bytes, int64_t bits, Dim size) {
  check(bytes->dtype() == DType::uint8, "packed codes must be uint8, but are {}", bytes->dtype());
  const Dim room = bytes->shape().back() * (8 / bits);
  if (!room.evaluable() || !size.evaluable()) throw Undecided();
  if (bits < 8) {
    std::vector<int64_t> shifts;
    for (int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
    Node* by = b.constant(from_integers(shifts, {8 / bits}, DType::uint8));
    Node* codes = b.map({b.add(Unsqueeze{}, {bytes, b.list({-1})}), by}, [&](Args x) {
      return Expr::apply(Fn::bit_and,
                         {Expr::apply(Fn::shift_right, x), x[0].like((1 << bits) - 1)});
    });
    std::vector<Dim> shape(bytes->rank() - 1, 0);
    shape.push_back(room);
    bytes = b.add(Reshape{.zero_copies = true}, {codes, b.list(shape)});
  }
  return b.slice(bytes, -1, 0, size);
}

/// The weights [depth, columns] as floats, where the matrix engine cannot read their codes.
/// `groups`, unless null, gives each row's block.
Node* decoded(Builder& b, const Codes& codes, int64_t bits, Node* groups) {
  Node* values = unpack_codes(b, codes.bytes, bits, codes.depth);
  if (groups == nullptr) {
    groups = b.apply(Fn::div, {b.positions(values, 1), b.scalar(codes.block, DType::int64)});
  }
  const auto by_row = [&](Node* x) { return b.add(Gather{1, false}, {x, groups}); };
  Node* zero = codes.zero_points != nullptr ? by_row(codes.zero_points)
                                            : b.scalar(1 << (bits - 1), DType::uint8);
  Node* weights = b.map({values, zero, by_row(codes.scales)}, [](Args x) {
    const auto wide = [&](int i) { return x[i].cast(DType::float32); };
    return ((wide(0) - wide(1)) * wide(2)).cast(x[2].dtype());
  });
  return b.transpose(weights, {1, 0});
}

Node* matmul_nbits(NodeImporter& n) {
  n.ignore("accuracy_level");  // The lowest precision that A may be given. It keeps all of its own.
  check_supported(n.integer("weight_prepacked", 0) == 0, "weight_prepacked is not supported");
  const int64_t bits = bits_of(n);
  const int64_t columns = positive(n, "N");
  Codes codes{bits == 8 ? Kind::uint8 : Kind::uint4, positive(n, "K"), positive(n, "block_size")};
  check(codes.block % 8 == 0, "block_size is {}, but must be a multiple of 8", codes.block);
  const int64_t blocks = ceil_div(codes.depth, codes.block);
  check(n.input(1)->dtype() == DType::uint8, "B must be uint8, but is {}", n.input(1)->dtype());
  codes.bytes = n.reshape(n.input(1), {columns, blocks * codes.block * bits / 8});
  codes.scales = n.reshape(n.input(2), {columns, blocks});
  Node* zero = n.optional_input(3);
  const bool whole = zero == nullptr || zero->dtype() == DType::uint8;
  if (zero != nullptr) {
    zero = n.reshape(zero, {columns, whole ? ceil_div(blocks * bits, 8) : blocks});
    codes.zero_points = whole ? unpack_codes(n, zero, bits, blocks) : zero;
  }
  Node* groups = n.optional_input(4);
  if (groups != nullptr) groups = n.slice(groups, 0, 0, codes.depth);
  const bool direct = bits != 2 && whole && groups == nullptr && codes.bytes->is_constant() &&
                      codes.scales->is_constant() && (zero == nullptr || zero->is_constant());
  Node* y = direct ? coded_matmul(n, n.input(0), codes)
                   : n.add(MatMul{}, {n.input(0), decoded(n, codes, bits, groups)});
  Node* bias = n.optional_input(5);
  return bias != nullptr ? n.apply(Fn::add, {y, bias}) : y;
}

/// Its blocks run on from one column into the next, and its first code is a byte's upper half.
Node* matmul_bnb4(NodeImporter& n) {
  check_supported(n.flag("transB", true) && !n.flag("training_mode"),
                  "transB=0 and training mode are not supported");
  const int64_t type = n.integer("quant_type");
  check(type == 0 || type == 1, "quant_type is {}, but must be 0 for FP4 or 1 for NF4", type);
  const int64_t depth = positive(n, "K");
  const int64_t columns = positive(n, "N");
  const int64_t block = positive(n, "block_size");
  Codes codes{type == 0 ? Kind::fp4 : Kind::nf4, depth, std::gcd(depth, block)};
  check_supported(codes.block % WeightFormat::kBlockUnit == 0 && n.input(1)->is_constant() &&
                      n.input(2)->is_constant(),
                  "only constant weights whose K and block_size are multiples of 8 are supported");
  check(n.input(1)->dtype() == DType::uint8, "B must be uint8, but is {}", n.input(1)->dtype());
  codes.bytes = n.map({n.reshape(n.input(1), {columns, depth / 2})}, [](Args x) {
    return x[0] * 16 + Expr::apply(Fn::shift_right, {x[0], x[0].like(4)});
  });
  std::vector<int64_t> sources;
  for (int64_t at = 0; at < columns * depth; at += codes.block) sources.push_back(at / block);
  Node* indices = n.constant(from_integers(sources, {columns, depth / codes.block}));
  codes.scales = n.add(Gather{}, {n.reshape(n.input(2), {-1}), indices});
  return coded_matmul(n, n.input(0), codes);
}

/// Only the rows that are picked are unpacked and scaled.
Node* gather_block_quantized(NodeImporter& n) {
  const int rank = n.input(0)->shape().size();
  const int along = normalize_axis(n.integer("gather_axis", 0), rank);
  const int axis = normalize_axis(n.integer("quantize_axis", 1), rank);
  const bool packed = n.input(0)->dtype() == DType::uint8;
  const int64_t bits = bits_of(n);
  check_supported(
      along < axis && (!packed || bits == 8 || axis == rank - 1),
      "only a quantize_axis after gather_axis, and last if codes are packed, is supported");
  const auto picked = [&](Node* x) { return n.add(Gather{along}, {x, n.input(1)}); };
  Node* values = picked(n.input(0));
  Node* scales = picked(n.input(2));
  Node* zero = n.optional_input(3) != nullptr ? picked(n.input(3)) : nullptr;
  if (packed) {
    values = unpack_codes(n, values, bits, values->shape().back() * (8 / bits));
    zero = zero != nullptr ? unpack_codes(n, zero, bits, scales->shape().back())
                           : n.scalar(1 << (bits - 1), DType::uint8);
  }
  return dequantize_blocks(n, values, scales, zero, axis - rank, positive(n, "block_size", 128));
}

}  // namespace

void add_coded_weight_importers(ImporterTable& table) {
  table.insert({
      {"com.microsoft.GatherBlockQuantized",
       {gather_block_quantized, 1, "quantize_axis must come after gather_axis", true}},
      {"com.microsoft.MatMulBnb4",
       {matmul_bnb4, 1, "constant weights, with K a multiple of 8; no training"}},
      {"com.microsoft.MatMulNBits",
       {matmul_nbits, 1, "2, 4 or 8 bits; A is never quantised, whatever accuracy_level allows"}},
  });
}

}  // namespace tilecast::onnx

// Importers of the operators on the bits of numbers: BitCast, BitShift, Pack and Unpack.
#include <algorithm>
#include <bit>
#include <limits>

#include "onnx/node_importer.h"
#include "ops/bit_cast.h"
#include "tensor/values.h"

namespace tilecast::onnx {
namespace {

Node* bit_cast(NodeImporter& n) {
  const DType dtype = dtype_of(n.integer("to"));
  return n.term(0).with(BitCast{dtype == DType::boolean ? DType::uint8 : dtype}).cast(dtype);
}

/// A count that is negative, or the width or more, leaves only the sign.
Node* bit_shift(NodeImporter& n) {
  check(n.has("direction"), "attribute \"direction\" is required");
  const bool right = n.choice("direction", {"LEFT", "RIGHT"}) == 1;
  const Term x = n.term(0);
  const Term by = n.term(1);
  const int64_t width = 8 * size_of(x.dtype());
  const Term beyond = right && info(x.dtype()).kind == 'i'
                          ? x.apply(Fn::shift_right, {x.like(static_cast<double>(width - 1))})
                          : x.like(0);
  return select((0 <= by) & (by < width), x.apply(right ? Fn::shift_right : Fn::shift_left, {by}),
                beyond);
}

/// Codes are the digits of numbers, which follow each other bit by bit.
struct Digits {
  int64_t radix;
  std::vector<int64_t> powers;  ///< Of the radix, for each digit of a number.
  int64_t width;                ///< Of a number, in bits.

  explicit Digits(NodeImporter& n) {
    const bool by_bits = n.has("bits");
    radix =
        by_bits ? int64_t{1} << std::clamp<int64_t>(n.integer("bits"), 0, 9) : n.integer("radix");
    const int64_t digits = by_bits ? 1 : n.integer("group_size");
    check(2 <= radix && radix <= 256 && digits > 0, "a code must have from 2 to 256 values");
    int64_t limit = 1;
    for (; count(powers) < digits; limit *= radix) {
      check(limit <= std::numeric_limits<int64_t>::max() / radix,
            "{} digits of radix {} do not fit 63 bits", digits, radix);
      powers.push_back(limit);
    }
    width = static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(limit - 1)));
  }

  int64_t digits() const { return count(powers); }
};

/// The last axis as two, of which the last has `size`. It is cut, or filled with zeros, to `rows`.
Term in_rows(const Term& x, const Term& rows, int64_t size) {
  return x.pad(-1, 0, rows * size - x.size(-1)).reshape({x.shape(0, -1), rows, size});
}

Term rows_for(const Term& elements, int64_t size) { return (elements + (size - 1)) / size; }

Term join_last_axes(const Term& x) { return x.reshape({x.shape(0, -2), x.numel(-2)}); }

Term to_bits(const Term& numbers, int64_t width) {
  const Term places = numbers.like(static_cast<double>(width)).iota();
  return join_last_axes(
      (numbers.unsqueeze({-1}).apply(Fn::shift_right, {places}) & 1).cast(DType::uint8));
}

Term from_bits(const Term& bits, const Term& numbers, int64_t width) {
  const Term places = numbers.like(static_cast<double>(width)).iota();
  return in_rows(bits, numbers, width)
      .cast(DType::int64)
      .apply(Fn::shift_left, {places})
      .sum({-1})
      .squeeze({-1});
}

Node* pack(NodeImporter& n) {
  const Digits form(n);
  const int64_t axis = n.integer("axis", -1);
  const DType word = n.dtype("output_type", DType::uint8);
  const Term codes = n.term(0).move_axis(axis, -1).cast(DType::int64);
  const Term digits = in_rows(codes, rows_for(codes.size(-1), form.digits()), form.digits());
  const Term numbers = (digits * n.term(n.constant(integer_list(form.powers)))).sum({-1});
  const Term bits = to_bits(numbers.squeeze({-1}), form.width);
  return from_bits(bits, rows_for(bits.size(-1), 8 * size_of(word)), 8 * size_of(word))
      .move_axis(-1, axis)
      .cast(word);
}

Node* unpack(NodeImporter& n) {
  const Digits form(n);
  const int64_t axis = n.integer("axis", -1);
  const int64_t word = 8 * size_of(n.input(0)->dtype());
  const Term codes = n.number(1, DType::int64);
  const Term groups = rows_for(codes, form.digits());
  const Term given = n.term(0).move_axis(axis, -1);
  const Term words = given.reshape({given.shape(0, -1), rows_for(groups * form.width, word)});
  const Term numbers = from_bits(to_bits(words.cast(DType::int64), word), groups, form.width);
  const Term powers = n.term(n.constant(integer_list(form.powers)));
  return join_last_axes(numbers.unsqueeze({-1}) / powers % form.radix)
      .slice(-1, 0, codes)
      .move_axis(-1, axis)
      .cast(DType::uint8);
}

}  // namespace

void add_packing_importers(ImporterTable& table) {
  table.insert({
      {"BitCast", {bit_cast}},
      {"BitShift", {bit_shift}},
      {"Pack", {pack}},
      {"Unpack", {unpack}},
  });
}

}  // namespace tilecast::onnx

// What happens to the int32 sums of a product on their way out, split between the requantising
// kernel and the interpreter.
#include "kernels/integer_epilogue.h"

#include <algorithm>
#include <cmath>

#include "expr/rebuild.h"
#include "kernels/epilogue.h"

namespace tilecast {
namespace {

/// Follows the sum through the instructions that alone use it, for as long as they fit the steps of
/// a Requantization.
class HeadReader {
 public:
  HeadReader(std::span<const Instruction> code, std::span<const Layout> extras)
      : code_(code), extras_(extras), value_(product_in(code)) {}

  /// The instruction whose value the head gives.
  int value() const { return value_; }

  /// Nothing if the sum does not become a float on the way.
  std::optional<Requantization> read() {
    take(Fn::add, [&](int other) { return by_column(other, how_.offset); });
    take(Fn::add, [&](int other) { return row_term(other); });
    const int user = sole_user(code_, value_);
    if (user < 0 || code_[user].fn != Fn::cast || code_[user].dtype != DType::float32) return {};
    value_ = user;
    take(Fn::mul, [&](int other) { return by_column(other, how_.scale); });
    take(Fn::add, [&](int other) { return by_column(other, how_.bias); });
    take_bounds();
    take_round_trip();
    if (!bounded_) take(Fn::add, [&](int other) { return residual(other); });
    take_bounds();
    return how_;
  }

  /// The quantising whose operand is `value`, and which nothing else uses, with its last
  /// instruction.
  std::optional<std::pair<ByteScaling, int>> quantizing() const {
    for (int at = value_; at >= 0; at = sole_user(code_, at)) {
      const std::optional<ByteScaling> found = as_quantizing(code_, at);
      if (found && found->operand == value_) return std::pair(*found, at);
    }
    return std::nullopt;
  }

 private:
  void take(Fn fn, FunctionRef<bool(int other)> accept) {
    const int user = sole_user(code_, value_);
    if (user < 0 || code_[user].fn != fn) return;
    if (accept(code_[user].args[0] + code_[user].args[1] - value_)) value_ = user;
  }

  /// The strides along rows and columns of instruction `at`, if it is an input.
  std::optional<std::pair<int64_t, int64_t>> strides(int at) const {
    if (code_[at].fn != Fn::input || code_[at].payload == 0) return std::nullopt;
    const Layout& layout = extras_[code_[at].payload - 1];
    const auto stride = [&](int axis) { return layout.shape[axis] > 1 ? layout.strides[axis] : 0; };
    return std::pair(stride(layout.rank() - 2), stride(layout.rank() - 1));
  }

  template <class T>
  bool by_column(int at, Requantization::ByColumn<T>& values) const {
    if (code_[at].fn == Fn::constant) {
      values.constant = static_cast<T>(code_[at].number());
      return true;
    }
    const auto steps = strides(at);
    if (!steps || steps->first != 0 || (steps->second != 0 && steps->second != 1)) return false;
    values.operand = static_cast<int>(code_[at].payload);
    return true;
  }

  bool row_term(int at) {
    if (code_[at].fn != Fn::mul) return false;
    const int sums = code_[at].args[0];
    const auto steps = strides(sums);
    if (!steps || steps->second != 0 || !by_column(code_[at].args[1], how_.row_factor)) {
      return false;
    }
    how_.row_sums = static_cast<int>(code_[sums].payload);
    return true;
  }

  bool residual(int at) {
    const std::optional<ByteScaling> scaling = as_dequantizing(code_, at);
    const int input = scaling ? scaling->operand : at;
    const auto steps = strides(input);
    if (!steps || steps->second != 1) return false;
    how_.residual = static_cast<int>(code_[input].payload);
    how_.residual_scaling = scaling;
    return true;
  }

  /// A lower bound and then an upper one, once.
  void take_bounds() {
    if (bounded_) return;
    const auto bound = [&](int at, float& limit) {
      if (code_[at].fn != Fn::constant || std::isnan(code_[at].number())) return false;
      limit = static_cast<float>(code_[at].number());
      return bounded_ = true;
    };
    take(Fn::max, [&](int other) { return bound(other, how_.bounds.low); });
    take(Fn::min, [&](int other) { return bound(other, how_.bounds.high); });
  }

  void take_round_trip() {
    const auto there = quantizing();
    for (int at = there ? there->second : -1; at >= 0; at = sole_user(code_, at)) {
      const std::optional<ByteScaling> back = as_dequantizing(code_, at);
      if (!back) continue;
      if (back->operand != there->second || back->scale != there->first.scale ||
          back->zero != there->first.zero) {
        return;
      }
      how_.inner = back;
      how_.inner_bounds = std::exchange(how_.bounds, {});
      bounded_ = false;
      value_ = at;
      return;
    }
  }

  std::span<const Instruction> code_;
  std::span<const Layout> extras_;
  int value_;
  bool bounded_ = false;
  Requantization how_;
};

}  // namespace

IntegerEpilogue::IntegerEpilogue(const Expr& expr, std::span<const Layout> extras)
    : extras_(count(extras)) {
  const std::span<const Instruction> code = expr.code();
  HeadReader reader(code, extras);
  std::optional<Requantization> head = reader.read();
  if (!head) {
    middle_.emplace(expr);
    return;
  }
  const int last = count(code) - 1;
  if (const auto outer = reader.quantizing(); outer && outer->second == last) {
    head->outer = outer->first;
  } else if (reader.value() != last) {
    const Expr rest = expr.rewrite([&](int index) {
      return index == reader.value() ? std::optional(no_epilogue()) : std::nullopt;
    });
    tail_ = as_quantizing(rest.code(), count(rest.code()) - 1);
    middle_.emplace(tail_ ? rebuild(rest.code().first(tail_->operand + 1)) : rest);
  }
  head_.emplace(*head);
}

void IntegerEpilogue::finish(const Plane& sums, const Plane* planes, int64_t rows, int64_t columns,
                             std::byte* scratch) const {
  if (head_ && !middle_) {
    (*head_)(sums, planes, rows, columns);
    return;
  }
  // The result, and then the inputs, of which the sums are the first.
  std::array<Plane, kMaxOperands> operands;
  std::copy_n(planes, 1 + extras_, operands.begin() + 1);
  operands[0] = tail_ ? sums : planes[0];
  operands[1] = sums;
  if (head_) (*head_)(sums, &operands[1], rows, columns);
  if (middle_) middle_->run(operands.data(), rows, columns, scratch);
  if (tail_) quantize_bytes(planes[0], sums, rows, columns, tail_->scale, tail_->zero);
}

}  // namespace tilecast

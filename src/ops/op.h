// The operator prototype: one description that eager calls, passes, plans and files all ask.
//
// An operator is a plain struct of attributes. It must have
//   kName                     its name in listings and files
//   infer(Inference&)         checks the inputs; gives the result's dtype and shape
//   prepare(Call&)            returns the result for concrete layouts: a view, or the output of the
//                             kernels that it launches. It is not asked for an empty result.
// and may have
//   attributes(Attributes&)   lists its attributes, for printing, comparing and saving
//   reads_value(input)        whether that input's value, not only its shape, sets the result's
//   shape moves(input)              whether the result only rearranges the elements of such inputs
//   wish(...)                 the memory order in which it would like an input
//   whole_axes(in, input)     how many last axes of an input each row of the result reads whole;
//   the
//                             axes before them, aligned at the end, are treated row by row
//   pack(const Inference&)    how constant weights become the form that its kernel reads
//   kFloat32                  its kernels need float32, so 16-bit floats are widened around it
//   epilogue                  an Expr that it applies to its result, with the inputs from 2 on
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "expr/expr.h"
#include "ops/inference.h"
#include "ops/operand.h"

namespace tilecast {

class Call;
struct Packing;

/// Visits an operator's attributes, to read or to set them.
class Attributes {
 public:
  using Reference = std::variant<int64_t*, double*, Dims*, Expr*, std::string*>;

  template <class T>
  void operator()(std::string_view name, T& value) {
    static_assert(!std::is_enum_v<T>, "name the last enumerator too");
    if constexpr (std::constructible_from<Reference, T*>) {
      visit(name, &value);
    } else {
      auto number = static_cast<int64_t>(value);
      visit(name, &number);
      value = static_cast<T>(number);
    }
  }

  /// Throws if it is set to a number that no enumerator up to `last` has.
  template <class Enum>
  void operator()(std::string_view name, Enum& value, Enum last) {
    auto number = static_cast<int64_t>(value);
    visit(name, &number);
    check_supported(0 <= number && number <= static_cast<int64_t>(last), "{}={} is not supported",
                    name, number);
    value = static_cast<Enum>(number);
  }

 protected:
  ~Attributes() = default;
  virtual void visit(std::string_view name, Reference value) = 0;
};

/// Holds any operator, immutably and cheaply copied.
class Op {
 public:
  /// The inputs of an operator with an epilogue that are its own.
  static constexpr int kInputsBeforeEpilogue = 2;

  Op() = default;
  template <class T>
    requires requires { T::kName; }
  Op(T op) : held_(std::make_shared<Held<T>>(std::move(op))) {}

  explicit operator bool() const { return held_ != nullptr; }

  /// The operator if it is a T, and otherwise null.
  template <class T>
  const T* as() const {
    return held_ && name() == T::kName ? &static_cast<const Held<T>&>(*held_).op : nullptr;
  }

  std::string_view name() const { return held_->name(); }
  void infer(Inference& inference) const { held_->infer(inference); }
  Operand prepare(Call& call) const { return held_->prepare(call); }
  /// A copy that `attributes` has visited.
  Op visited(Attributes& attributes) const { return held_->visited(attributes); }
  bool reads_value(int input) const { return held_->reads_value(input); }
  bool moves(int input) const { return held_->moves(input); }
  /// The axis order, outermost first, that suits `input` of `rank` axes when the result is wanted
  /// in `order`. Either is empty for no preference.
  Dims wish(int input, int rank, const Dims& order) const {
    return held_->wish(input, rank, order);
  }
  int whole_axes(const Inference& in, int input) const { return held_->whole_axes(in, input); }
  std::optional<Packing> pack(const Inference& inference) const;
  bool needs_float32() const { return held_->needs_float32(); }
  /// Null for an operator that takes none.
  const Expr* epilogue() const { return held_->epilogue(); }
  Op with_epilogue(const Expr& epilogue) const { return held_->with_epilogue(epilogue); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::string_view name() const = 0;
    virtual void infer(Inference&) const = 0;
    virtual Operand prepare(Call&) const = 0;
    virtual Op visited(Attributes&) const = 0;
    virtual bool reads_value(int) const = 0;
    virtual bool moves(int) const = 0;
    virtual Dims wish(int, int, const Dims&) const = 0;
    virtual int whole_axes(const Inference&, int) const = 0;
    virtual std::optional<Packing> pack(const Inference&) const = 0;
    virtual bool needs_float32() const = 0;
    virtual const Expr* epilogue() const = 0;
    virtual Op with_epilogue(const Expr&) const = 0;
  };

  template <class T>
  struct Held;

  std::shared_ptr<const Interface> held_;
};

/// `consumer` gives the same result as before, with `packer` applied to its input 1.
struct Packing {
  Op packer;
  Op consumer;
};

/// The name and the attributes, as in "Softmax(axis=-1, logarithm=0)". Operators with equal texts
/// give equal results for equal inputs.
std::string to_string(const Op& op);

template <class T>
struct Op::Held final : Interface {
  T op;

  explicit Held(T held) : op(std::move(held)) {}

  std::string_view name() const override { return T::kName; }
  void infer(Inference& inference) const override { op.infer(inference); }
  Operand prepare(Call& call) const override { return op.prepare(call); }
  Op visited(Attributes& attributes) const override {
    T copy = op;
    if constexpr (requires { copy.attributes(attributes); }) copy.attributes(attributes);
    return copy;
  }
  bool reads_value(int input) const override {
    if constexpr (requires { op.reads_value(input); }) return op.reads_value(input);
    return false;
  }
  bool moves(int input) const override {
    if constexpr (requires { op.moves(input); }) return op.moves(input);
    return false;
  }
  Dims wish(int input, int rank, const Dims& order) const override {
    if constexpr (requires { op.wish(input, rank, order); }) return op.wish(input, rank, order);
    return {};
  }
  int whole_axes(const Inference& in, int input) const override {
    if constexpr (requires { op.whole_axes(in, input); }) return op.whole_axes(in, input);
    return kMaxRank;
  }
  std::optional<Packing> pack(const Inference& inference) const override {
    if constexpr (requires { op.pack(inference); }) return op.pack(inference);
    return std::nullopt;
  }
  bool needs_float32() const override {
    return requires { T::kFloat32; };
  }
  const Expr* epilogue() const override {
    if constexpr (requires { op.epilogue; }) return &op.epilogue;
    return nullptr;
  }
  Op with_epilogue(const Expr& epilogue) const override {
    T copy = op;
    if constexpr (requires { op.epilogue; }) copy.epilogue = epilogue;
    return copy;
  }
};

}  // namespace tilecast

// Operators written in C++, in a shared library that `plugins=` or `--plugin` loads.
//
// A plugin includes this header alone and links to nothing of tilecast's:
//
//   class Scale : public tilecast::plugin::Operator { ... };
//   TILECAST_PLUGIN(registry) { registry.add<Scale>("com.example", "Scale"); }
//
// Any method may throw a std::exception, whose message becomes an error that names the node.
#pragma once

#include <tilecast/dtype.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tilecast::plugin {

/// The size of an axis. While a model is compiled, that of a dynamic axis is not known. A copy of
/// it is known to be equal, which helps the operators after this one to fuse.
class Size {
 public:
  Size(std::int64_t value) : value_(value) {}
  /// For the library. Sizes with one `id` from 0 on are equal.
  static Size unknown(std::int64_t id = -1) { return {0, id}; }

  bool known() const { return id_ == kKnown; }
  /// Throws unless it is known.
  std::int64_t value() const {
    if (!known()) throw std::logic_error("the size of a dynamic axis is not known yet");
    return value_;
  }
  std::int64_t id() const { return id_; }

  /// Whether the two are known to be unequal.
  friend bool differ(Size a, Size b) { return a.known() && b.known() && a.value_ != b.value_; }
  friend Size operator+(Size a, Size b) { return with(a, b, std::plus()); }
  friend Size operator-(Size a, Size b) { return with(a, b, std::minus()); }
  friend Size operator*(Size a, Size b) { return with(a, b, std::multiplies()); }
  friend Size operator/(Size a, Size b) {
    if (b.known() && b.value_ == 0) throw std::domain_error("a size is divided by 0");
    return with(a, b, std::divides());
  }

 private:
  static constexpr std::int64_t kKnown = -2;

  Size(std::int64_t value, std::int64_t id) : value_(value), id_(id) {}
  template <class Function>
  static Size with(Size a, Size b, Function function) {
    return a.known() && b.known() ? Size(function(a.value_, b.value_)) : unknown();
  }

  std::int64_t value_;
  std::int64_t id_ = kKnown;
};

struct Type {
  DType dtype;
  std::vector<Size> shape;
};

/// An operand in memory. `Byte` is const for an input.
template <class Byte>
struct Array {
  Byte* first;  ///< The first element. Null while a plan is made.
  DType dtype;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;  ///< In elements.

  std::int64_t numel() const {
    std::int64_t elements = 1;
    for (const std::int64_t size : shape) elements *= size;
    return elements;
  }

  /// Throws unless T is the type of the elements.
  template <class T>
  auto* data() const {
    if (dtype != dtype_of<T>()) throw std::logic_error("an operand holds " + to_string(dtype));
    return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(first);
  }
};
using Input = Array<const std::byte>;
using Output = Array<std::byte>;

/// How an input must lie in memory. One that lies otherwise is copied, as profiles then show.
enum class Accepts : std::uint8_t {
  contiguous,     ///< Row-major, without gaps.
  channels_last,  ///< The same, but with axis 1 innermost.
  rows,           ///< A stride of 1 along the last axis, and any along the others.
  any_strides,    ///< Zero and negative ones too.
};

/// Visits an operator's attributes, to set them from a model's node and to save them.
class Attributes {
 public:
  using Reference = std::variant<std::int64_t*, double*, std::string*, std::vector<std::int64_t>*,
                                 std::vector<double>*>;

  /// `value` stays as it is if the node has no such attribute.
  template <class T>
  void operator()(std::string_view name, T& value) {
    visit(name, &value);
  }

 protected:
  ~Attributes() = default;
  virtual void visit(std::string_view name, Reference value) = 0;
};

/// One run of an operator.
class Context {
 public:
  /// `scratch` is the running thread's own, starts on 64 bytes, and keeps nothing between tasks.
  using Task = std::function<void(std::int64_t index, std::byte* scratch)>;

  std::span<const Input> inputs;
  Output output;  ///< It overlaps no input.

  /// Runs tasks 0 to `tasks` - 1 on the model's threads, and returns when all are done. A task may
  /// not call it again.
  virtual void parallel_for(std::int64_t tasks, const Task& task) const = 0;

 protected:
  ~Context() = default;
};

struct Needs {
  std::int64_t scratch_bytes = 0;  ///< For each thread. They are planned into the model's arena.
  std::int64_t flops = 0;          ///< For profiles.
};

/// An operator with one output. Several threads may call its const methods at once.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual void attributes(Attributes& /*visit*/) {}
  /// Checks the inputs and gives the output's type: when compiling, and again for each plan, when
  /// all sizes are known.
  virtual Type infer(std::span<const Type> inputs) const = 0;
  /// The output is channels-last if input 0 is, and otherwise contiguous.
  virtual Accepts accepts(int /*input*/) const { return Accepts::contiguous; }
  /// Asked once for each plan.
  virtual Needs needs(std::span<const Input> /*inputs*/) const { return {}; }
  /// Sets every element of the output, of which there is one at least.
  virtual void run(const Context& context) const = 0;
};

class Registry {
 public:
  using Factory = Operator* (*)();

  template <class T>
  void add(std::string_view domain, std::string_view name) {
    enter(domain, name, []() -> Operator* { return new T(); });
  }

 protected:
  ~Registry() = default;
  virtual void enter(std::string_view domain, std::string_view name, Factory make) = 0;
};

/// This header's version, and the standard library's layout. A plugin with another is refused.
inline constexpr int kInterface = 1'000'000 + 1'000 * sizeof(std::string) + sizeof(Context::Task);

}  // namespace tilecast::plugin

/// Opens the function that adds a plugin's operators to `registry`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TILECAST_PLUGIN(registry)                                             \
  extern "C" [[gnu::visibility("default")]] int tilecast_plugin_interface() { \
    return ::tilecast::plugin::kInterface;                                    \
  }                                                                           \
  extern "C" [[gnu::visibility("default")]] void tilecast_plugin_operators(   \
      ::tilecast::plugin::Registry& registry)
// NOLINTEND(bugprone-macro-parentheses)

// Writes element expressions as vector C++ that rounds as the interpreter does.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "base/cpu.h"
#include "base/text.h"
#include "base/visit_dtype.h"
#include "dsl/jit.h"

namespace tilecast::dsl {
namespace {

constexpr std::string_view kPrelude =
#include "jit_text.inc"
    ;

static_assert(sizeof(StepOperand) == 24 && sizeof(StepCall) == 136 && kStepBlock == 16,
              "jit_prelude.inc mirrors these");

/// The prelude's name for what an element is stored as.
std::string type_of(DType dtype) {
  const bool bits = dtype == DType::boolean || (is_floating(dtype) && size_of(dtype) == 2);
  return fmt::format("{}{}", bits ? 'u' : info(dtype).kind, 8 * size_of(dtype));
}

template <class T>
std::string literal(T value) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return fmt::format("from_bits<{}>({:#x}ULL)", type_of(dtype_of<T>()), bits);
}

std::string identity_of(Reduction reduction, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return literal(std::array<T, 4>{0, 1, kLowest, kHighest}.at(static_cast<int>(reduction)));
  });
}

/// Whether the element functions' text has `fn`.
bool is_embedded(Fn fn, DType type) {
  constexpr std::array kEmbedded{Fn::exp,  Fn::log,  Fn::log1p, Fn::tanh, Fn::erf, Fn::sigmoid,
                                 Fn::gelu, Fn::silu, Fn::atan,  Fn::sin,  Fn::cos};
  return type == DType::float32 && std::ranges::contains(kEmbedded, fn);
}

/// How any other is written for operands of the compute type `type`, or empty if it cannot be.
std::string_view pattern_of(Fn fn, DType type) {
  switch (fn) {
    case Fn::select: return "pick({0}, {1}, {2})";
    case Fn::add: return "{0} + {1}";
    case Fn::sub: return "{0} - {1}";
    case Fn::mul: return "{0} * {1}";
    case Fn::div: return is_floating(type) ? "{0} / {1}" : "";
    case Fn::min: return "{0} != {0} ? {0} : {0} < {1} ? {0} : {1}";
    case Fn::max: return "{0} != {0} ? {0} : {0} > {1} ? {0} : {1}";
    case Fn::equal: return "truth({0} == {1})";
    case Fn::less: return "truth({0} < {1})";
    case Fn::less_equal: return "truth({0} <= {1})";
    case Fn::bit_and: return "{0} & {1}";
    case Fn::bit_or: return "{0} | {1}";
    case Fn::bit_xor: return "{0} ^ {1}";
    case Fn::neg: return "-{0}";
    case Fn::abs: return is_floating(type) ? "abs({0})" : "{0} < 0 ? -{0} : {0}";
    case Fn::shift_left: return "{0} << ({1} & {4})";
    case Fn::shift_right: return "{0} >> ({1} & {4})";
    case Fn::floor:
    case Fn::ceil:
    case Fn::round:
    case Fn::sqrt: return type == DType::float32 ? "{3}({0})" : "";
    default: return "";
  }
}

/// Two products in place of a division, if they give the same float32 for every byte.
std::optional<std::string> byte_quotient(const std::string& x, float divisor) {
  const float high = 1 / divisor;
  const auto low = static_cast<float>(1.0 / divisor - high);
  for (int byte = 0; byte < 256; ++byte) {
    const auto value = static_cast<float>(byte);
    const float ours = std::fma(value, high, value * low);
    if (!std::isfinite(ours) || literal(ours) != literal(value / divisor)) return std::nullopt;
  }
  return fmt::format("fma({0}, all({1}), {0} * all({2}))", x, literal(high), literal(low));
}

class Writer {
 public:
  explicit Writer(JitSource& source) : source_(source) {}

  /// Returns false for a job that needs what vector instructions cannot do, such as pow.
  bool write(const TileJob& job, int number) {
    const std::span<const Instruction> code = job.expr.code();
    std::string operands;
    for (int i = 0; i < count(code); ++i) {
      if (code[i].fn == Fn::input) {
        operands += fmt::format("  const Operand in{} = operands[{}];\n", i, code[i].payload + 1);
      }
      const std::string value = value_of(job, i);
      body_ += fmt::format("    const auto t{} = many(((void)K, {})...);\n", i, value);
    }
    const Instruction& last = code.back();
    const bool fuses = !job.stores && job.reduction == Reduction::sum && last.fn == Fn::mul &&
                       last.dtype == DType::float32;
    const std::string result =
        fuses ? fmt::format("Product{{{}, {}}}", name_of(last.args[0]), name_of(last.args[1]))
              : narrowed(last.dtype, name_of(count(code) - 1));
    if (lacks_) return false;
    source_.text += fmt::format(
        "extern \"C\" void tile{}(const Operand* operands, i64 rows, i64 columns, void* totals,\n"
        "                        const Step* steps) {{\n{}"
        "  {}[&]<int... K>(Places<K...>, i64 row, i64 at) TC_ALWAYS {{\n{}"
        "    return many({}...);\n  }});\n}}\n",
        number, operands, loop_of(job), body_, result);
    return true;
  }

 private:
  static std::string name_of(int value) { return fmt::format("t{}.of[K]", value); }

  static std::string loop_of(const TileJob& job) {
    if (job.totals == TileJob::Totals::none) return "map_tile(operands[0], rows, columns, ";
    constexpr std::array kFolds{"Sum", "Multiple", "Largest", "Smallest"};
    return fmt::format("{}<{}, {}>(operands[0], rows, columns, ({}*)totals, {}, ",
                       job.totals == TileJob::Totals::of_rows ? "fold_rows" : "fold_columns",
                       kFolds.at(static_cast<int>(job.reduction)), job.stores,
                       type_of(job.expr.dtype()), identity_of(job.reduction, job.expr.dtype()));
  }

  std::string lacking() {
    lacks_ = true;
    return "";
  }

  /// It takes all the vectors of its argument in one call.
  std::string embedded(Fn fn, int index, const std::string& x) {
    const std::string all = fmt::format("typename Functions<K...>::F{{{{{}...}}}}", x);
    std::string call = fmt::format("Functions<K...>::{}({})", info(fn).name, all);
    if (fn == Fn::sin || fn == Fn::cos) {
      call = fmt::format("of_any_angle({}, {}, steps[{}])", all, call, source_.steps.size());
      source_.steps.push_back(function_step(fn, DType::float32));
    }
    body_ += fmt::format("    const auto f{} = {};\n", index, call);
    return fmt::format("f{}.of[K]", index);
  }

  /// From `dtype` as it is stored to its compute type.
  std::string widened(DType dtype, const std::string& x) {
    if (dtype == DType::boolean) return fmt::format("truth(to<i32>({}) != 0)", x);
    if (dtype == DType::bfloat16) return fmt::format("(F)(to<i32>({}) << 16)", x);
    if (dtype == DType::float16) {
      return cpu().isa >= Isa::avx2 ? fmt::format("from_half({})", x) : lacking();
    }
    const DType wide = compute_dtype(dtype);
    return wide == dtype ? x : fmt::format("to<{}>({})", type_of(wide), x);
  }

  std::string narrowed(DType dtype, const std::string& x) {
    const bool floating = is_floating(dtype);
    if (size_of(dtype) == size_of(compute_dtype(dtype))) return x;
    if (!floating) return fmt::format("to<{}>({})", type_of(dtype), x);
    if (dtype == DType::bfloat16) return fmt::format("to_bfloat({})", x);
    return cpu().isa >= Isa::avx2 ? fmt::format("to_half({})", x) : lacking();
  }

  std::string cast(DType from, DType to, const std::string& x) {
    const DType wide = compute_dtype(to);
    if (to == DType::boolean) return fmt::format("truth({} != 0)", x);
    if (compute_dtype(from) == DType::float32 && wide == DType::int32) {
      return fmt::format("to<i32>(abs({0}) < 0x1p31F ? {0} : splat(-0x1p31F))", x);
    }
    if (is_floating(from) && !is_floating(to)) return lacking();
    return fmt::format("to<{}>({})", type_of(wide), x);
  }

  std::string computed(std::span<const Instruction> code, int index) {
    const auto& [fn, dtype, args, payload] = code[index];
    const Instruction& last = code[args[info(fn).arity - 1]];
    std::array<std::string, 3> names{"0", "0", "0"};
    for (int i = 0; i < info(fn).arity; ++i) names[i] = name_of(args[i]);
    if (fn == Fn::cast) return cast(last.dtype, dtype, names[0]);
    if (fn == Fn::pow && last.fn == Fn::constant && (last.number() == 2 || last.number() == 3)) {
      return join(std::vector(last.number() == 2 ? 2 : 3, names[0]), std::identity(), " * ");
    }
    const Instruction& first = code[args[0]];
    if (fn == Fn::div && dtype == DType::float32 && last.fn == Fn::constant &&
        first.fn == Fn::cast && code[first.args[0]].dtype == DType::uint8 &&
        cpu().isa >= Isa::avx2) {
      if (auto quick = byte_quotient(names[0], static_cast<float>(last.number()))) return *quick;
    }
    const DType type = compute_dtype(last.dtype);
    if (is_embedded(fn, type)) return embedded(fn, index, names[0]);
    const std::string_view pattern = pattern_of(fn, type);
    if (pattern.empty()) return lacking();
    const int64_t widest_shift = 8 * size_of(type) - 1;
    return fmt::vformat(
        pattern, fmt::make_format_args(names[0], names[1], names[2], info(fn).name, widest_shift));
  }

  /// In the compute type, and rounded to its dtype unless it is about to be stored.
  std::string value_of(const TileJob& job, int index) {
    const std::span<const Instruction> code = job.expr.code();
    const Instruction& instruction = code[index];
    const DType dtype = instruction.dtype;
    if (instruction.fn == Fn::constant) {
      return visit_compute_type(dtype, [&]<class T>() {
        const T value = is_floating(dtype) ? static_cast<T>(instruction.number())
                                           : static_cast<T>(instruction.payload);
        return fmt::format("all({})", literal(value));
      });
    }
    if (instruction.fn == Fn::input) {
      const bool uniform = (job.uniform >> instruction.payload & 1) != 0;
      return widened(dtype, fmt::format("load{}<{}>(in{}, row, at + K * kLanes)",
                                        uniform ? "_uniform" : "", type_of(dtype), index));
    }
    const std::string value = computed(code, index);
    const bool rounds = dtype != DType::boolean && index + 1 < count(code);
    return rounds ? widened(dtype, narrowed(dtype, value)) : value;
  }

  JitSource& source_;
  std::string body_;
  bool lacks_ = false;
};

}  // namespace

JitSource jit_source(std::span<const TileJob> jobs) {
  const int lanes = 4 << static_cast<int>(cpu().isa);
  JitSource source{
      fmt::format("namespace jit {{\nconstexpr int kLanes = {};\n{}}};\n", lanes, kPrelude)};
  for (int i = 0; i < count(jobs); ++i) {
    if (Writer(source).write(jobs[i], i)) source.tiles.push_back(i);
  }
  source.text += "}\n";
  return source;
}

}  // namespace tilecast::dsl

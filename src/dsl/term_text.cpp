// Prints the formulas of the DSL as Python would have them.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "dsl/term.h"

namespace tilecast::dsl {
namespace {

constexpr std::size_t kLongest = 240;

struct Infix {
  Fn fn;
  std::string_view sign;
  int binding;
};

constexpr auto kInfixes = std::to_array<Infix>({
    {Fn::equal, " == ", 1},
    {Fn::less, " < ", 1},
    {Fn::less_equal, " <= ", 1},
    {Fn::bit_or, " | ", 2},
    {Fn::bit_xor, " ^ ", 3},
    {Fn::bit_and, " & ", 4},
    {Fn::add, " + ", 5},
    {Fn::sub, " - ", 5},
    {Fn::mul, " * ", 6},
    {Fn::div, " / ", 6},
    {Fn::mod, " % ", 6},
});

class Printer {
 public:
  std::string text;

  /// Brackets it if it binds less tightly than `binding`.
  void print(const Term& term, int binding = 0) {
    if (text.size() > kLongest) return;
    switch (term->kind) {
      case Kind::constant: text += to_string(term->value); return;
      case Kind::read:
        // One that was rewritten has its author's text for a name.
        if (!term->name.empty()) return list(term->name, {}, "");
        return list(term->args[0]->name + "[", std::span(term->args).subspan(1), "]");
      case Kind::apply: return print_call(*term, binding);
      case Kind::reduce: {
        constexpr std::array kNames{"sum(", "prod(", "max(", "min("};
        list(kNames[static_cast<int>(term->reduction)], term->args, ", axis=");
        return term->axes.size() > 1 ? list("(", term->axes, "))") : list("", term->axes, ")");
      }
      default: text += term->name;
    }
  }

 private:
  void list(const std::string& open, std::span<const Term> items, std::string_view close) {
    text += open;
    for (const Term& item : items) {
      print(item);
      if (&item != &items.back()) text += ", ";
    }
    text += close;
  }

  void print_call(const TermNode& call, int binding) {
    const auto* infix = std::ranges::find(kInfixes, call.fn, &Infix::fn);
    if (infix == kInfixes.end()) {
      const std::string_view name = call.fn == Fn::cast     ? info(call.dtype).name
                                    : call.fn == Fn::select ? "where"
                                                            : info(call.fn).name;
      return list(std::string(name) + "(", call.args, ")");
    }
    if (infix->binding < binding) text += '(';
    print(call.args[0], infix->binding);
    text += call.fn == Fn::div && !is_floating(call.dtype) ? " // " : infix->sign;
    print(call.args[1], infix->binding + 1);
    if (infix->binding < binding) text += ')';
  }
};

}  // namespace

std::string to_string(const Term& term) {
  Printer printer;
  printer.print(term);
  std::string& text = printer.text;
  if (text.size() <= kLongest) return text;
  // It is cut between two UTF-8 characters.
  std::size_t end = kLongest;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

std::string shape_text(const TermNode& tensor) {
  return "[" + join(tensor.shape, [](const Term& size) { return to_string(size); }) + "]";
}

}  // namespace tilecast::dsl

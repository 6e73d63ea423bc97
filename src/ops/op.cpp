// Printing operators.
#include "ops/op.h"

#include "base/text.h"

namespace tilecast {
namespace {

class Printer final : public Attributes {
 public:
  std::vector<std::string> entries;

 private:
  void visit(std::string_view name, Reference value) override {
    const auto print = [&]<class T>(const T* held) {
      if constexpr (std::same_as<T, Expr>) {
        return fmt::format("{}={}: {}", name, held->dtype(), to_string(*held));
      } else {
        return fmt::format("{}={}", name, *held);
      }
    };
    entries.push_back(std::visit(print, value));
  }
};

}  // namespace

std::optional<Packing> Op::pack(const Inference& inference) const { return held_->pack(inference); }

std::string to_string(const Op& op) {
  Printer printer;
  op.visited(printer);
  return fmt::format("{}({})", op.name(), join(printer.entries));
}

}  // namespace tilecast

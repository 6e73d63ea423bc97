// A plugin whose operators report what the library hands them, or fail on request.
#include <tilecast/plugin.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace plugin = tilecast::plugin;
using std::int64_t;
using tilecast::DType;

/// The strides of its input.
class Strides : public plugin::Operator {
 public:
  void attributes(plugin::Attributes& visit) override { visit("accepts", accepts_); }
  plugin::Type infer(std::span<const plugin::Type> inputs) const override {
    return {DType::int64, {std::ssize(inputs[0].shape)}};
  }
  plugin::Accepts accepts(int /*input*/) const override {
    return static_cast<plugin::Accepts>(accepts_);
  }
  void run(const plugin::Context& context) const override {
    std::ranges::copy(context.inputs[0].strides, context.output.data<int64_t>());
  }

 private:
  int64_t accepts_ = 0;
};

/// Its attributes as numbers, once for every two elements of its input.
class Echo : public plugin::Operator {
 public:
  void attributes(plugin::Attributes& visit) override {
    visit("real", real_);
    visit("text", text_);
    visit("integers", integers_);
    visit("reals", reals_);
  }
  plugin::Type infer(std::span<const plugin::Type> inputs) const override {
    return {DType::float64, {inputs[0].shape.at(0) / 2, std::ssize(numbers())}};
  }
  void run(const plugin::Context& context) const override {
    context.parallel_for(context.output.shape[0], [&](int64_t row, std::byte* /*scratch*/) {
      if (text_ == "fail" && row == 3) throw std::out_of_range("row 3 was asked to fail");
      std::ranges::copy(numbers(), context.output.data<double>() + row * context.output.strides[0]);
    });
  }

 private:
  std::vector<double> numbers() const {
    std::vector<double> all{real_, static_cast<double>(text_.size())};
    all.insert(all.end(), integers_.begin(), integers_.end());
    all.insert(all.end(), reals_.begin(), reals_.end());
    return all;
  }

  double real_ = -1;
  std::string text_;
  std::vector<int64_t> integers_;
  std::vector<double> reals_;
};

}  // namespace

TILECAST_PLUGIN(registry) {
  registry.add<Strides>("com.example", "Strides");
  registry.add<Echo>("com.example", "Echo");
}

// A plugin with one operator: com.example.Median, a running median along the last axis.
#include <tilecast/plugin.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace {

namespace plugin = tilecast::plugin;
using std::int64_t;

class Median : public plugin::Operator {
 public:
  void attributes(plugin::Attributes& visit) override { visit("window", window_); }

  plugin::Type infer(std::span<const plugin::Type> inputs) const override {
    if (inputs.size() != 1 || inputs[0].dtype != tilecast::DType::float32 ||
        inputs[0].shape.size() != 2) {
      throw std::invalid_argument("it takes one float32 matrix");
    }
    if (window_ % 2 != 1 || window_ > kWidest) {
      throw std::invalid_argument("its window must be odd, and from 1 to 4095");
    }
    return inputs[0];
  }

  // The rows may lie anywhere, so a slice of a wider matrix needs no copy.
  plugin::Accepts accepts(int /*input*/) const override { return plugin::Accepts::rows; }

  plugin::Needs needs(std::span<const plugin::Input> inputs) const override {
    return {.scratch_bytes = window_ * int64_t{sizeof(float)},
            .flops = inputs[0].numel() * window_};
  }

  void run(const plugin::Context& context) const override {
    const plugin::Input& x = context.inputs[0];
    const int64_t length = x.shape[1];
    context.parallel_for(x.shape[0], [&](int64_t row, std::byte* scratch) {
      const float* in = x.data<float>() + row * x.strides[0];
      float* out = context.output.data<float>() + row * length;
      const std::span window(reinterpret_cast<float*>(scratch), window_);
      for (int64_t i = 0; i < length; ++i) {
        // The first and last elements repeat beyond the ends.
        for (int64_t k = 0; k < window_; ++k) {
          window[k] = in[std::clamp<int64_t>(i + k - window_ / 2, 0, length - 1)];
        }
        out[i] = median_of(window);
      }
    });
  }

 private:
  static constexpr int64_t kWidest = 4095;

  static float median_of(std::span<float> values) {
    if (std::ranges::any_of(values, [](float value) { return std::isnan(value); })) return NAN;
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
  }

  int64_t window_ = 3;
};

}  // namespace

TILECAST_PLUGIN(registry) { registry.add<Median>("com.example", "Median"); }

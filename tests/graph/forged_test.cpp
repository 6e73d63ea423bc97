// Nodes that only a forged .tcm file can hold are refused at the graph's door.
#include <gtest/gtest.h>
#include <tilecast/tilecast.h>

#include <set>

#include "format/operators.h"
#include "graph/graph.h"
#include "kernels/quantize.h"
#include "ops/conv_transpose.h"
#include "ops/matmul.h"
#include "ops/quantize.h"
#include "ops/wide_conv.h"

namespace tilecast {
namespace {

Node* float_input(Graph& graph, const Dims& shape) {
  std::vector<Axis> axes;
  for (const int64_t size : shape) axes.push_back({size});
  return graph.add_input({"x", DType::float32, axes});
}

TEST(Forged, Int16DepthsAreThoseOfWholeBlocks) {
  constexpr int64_t kDepth = 600;
  std::set<int64_t> possible;
  for (int64_t values = 0; values < 2 * kDepth; ++values) possible.insert(quantized_words(values));
  for (int64_t words = -200; words < 2 * kDepth; ++words) {
    if (possible.contains(words) && words <= kDepth) {
      EXPECT_NO_THROW(check_int16_depth(words, kDepth)) << words;
    } else {
      EXPECT_THROW(check_int16_depth(words, kDepth), Error) << words;
    }
  }
}

TEST(Forged, Int16WeightsAreAMatrix) {
  Graph graph(1);
  Node* a = float_input(graph, {2, 9});
  for (const Dims& shape : {Dims{}, Dims{9}, Dims{9, 9, 9}}) {
    EXPECT_THROW(graph.add(MatMul{.int16_depth = 9}, {a, float_input(graph, shape)}), Error);
  }
}

TEST(Forged, NoConvolutionRoundsUp) {
  Graph graph(1);
  const std::vector inputs{float_input(graph, {1, 2, 4}), float_input(graph, {3, 2, 3})};
  const Window window{.strides = {2}, .rounds_up = true};
  EXPECT_THROW(graph.add(Conv{window}, inputs), Error);
  EXPECT_THROW(graph.add(WideConv{window}, inputs), Error);
}

TEST(Forged, PackedWeightsAreConstantContiguousAndAligned) {
  Graph graph(1);
  Node* a = float_input(graph, {2, 8});
  const auto multiply = [&](Node* b) { return graph.add(MatMul{.packed_columns = 16}, {a, b}); };
  const Tensor room = zeros({256});
  const auto panels = [&](const Dims& strides, int64_t offset) {
    return graph.constant({room.storage(), DType::float32, {{1, 8, 16}, strides, offset}});
  };
  EXPECT_NO_THROW(multiply(panels({128, 16, 1}, 16)));
  EXPECT_THROW(multiply(panels({128, 16, 1}, 1)), Error);
  EXPECT_THROW(multiply(panels({0, 0, 0}, 0)), Error);
  EXPECT_THROW(multiply(float_input(graph, {1, 8, 16})), Error);

  const ConvTranspose transposed{.packed_shape = {8, 16, 1}};
  EXPECT_THROW(
      graph.add(transposed, {float_input(graph, {1, 8, 3}), float_input(graph, {1, 1, 8, 16})}),
      Error);
}

/// Sets one attribute, as the reader of a file does.
class Setter final : public Attributes {
 public:
  Setter(std::string_view name, int64_t number) : name_(name), number_(number) {}

 private:
  void visit(std::string_view name, Reference value) override {
    if (name == name_) *std::get<int64_t*>(value) = number_;
  }

  std::string_view name_;
  int64_t number_;
};

TEST(Forged, AnEnumeratorMustExist) {
  for (const auto& [op, name] : {std::pair("Reduce", "reduction"),
                                 {"ScatterND", "update"},
                                 {"Conv", "padding"},
                                 {"Resize", "grid"},
                                 {"BitCast", "dtype"}}) {
    Setter valid(name, 1);
    EXPECT_NO_THROW(tcm::operator_named(op).visited(valid)) << op;
    for (const int64_t number : {-1, 13, 257}) {
      Setter invalid(name, number);
      EXPECT_THROW(tcm::operator_named(op).visited(invalid), Error) << op;
    }
  }
}

}  // namespace
}  // namespace tilecast

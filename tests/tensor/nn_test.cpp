// The C++ spelling of the indexing and nn functions. Their numbers are tested from Python.
#include <gtest/gtest.h>
#include <tilecast/tilecast.h>

#include <vector>

#include "tensor/values.h"

namespace tilecast {
namespace {

Tensor floats(const std::vector<double>& values, const Dims& shape) {
  return from_doubles(values, shape, DType::float32);
}

TEST(Nn, FunctionsOfARankTakeTheirOptionsByName) {
  const Tensor x = floats({1, -2, 3, 4}, {1, 1, 4});
  const Tensor w = floats({1, 1}, {1, 1, 2});
  const nn::ConvOptions options{.stride = {2}, .activation = nn::Activation::relu};
  EXPECT_EQ(to_doubles(nn::conv1d(x, w, {}, options)), (std::vector<double>{0, 7}));
  EXPECT_EQ(to_doubles(nn::prepare_conv(w, {}, options)(x)), (std::vector<double>{0, 7}));
  EXPECT_EQ(to_doubles(nn::max_pool1d(x, {2}, {.stride = {1}})), (std::vector<double>{1, 3, 4}));
  EXPECT_EQ(to_doubles(nn::adaptive_avg_pool1d(x, {2})), (std::vector<double>{-0.5, 3.5}));
  EXPECT_THROW(nn::conv2d(x, w), Error);
}

TEST(Indexing, WritesInPlaceAndSorts) {
  const Tensor x = floats({5, 1, 3}, {3});
  scatter_add_(x, 0, integer_list(Dims{1, 1}), 4);
  const auto [values, indices] = topk(x, 2);
  EXPECT_EQ(to_doubles(values), (std::vector<double>{9, 5}));
  EXPECT_EQ(to_integers(indices), (std::vector<int64_t>{1, 0}));
}

}  // namespace
}  // namespace tilecast

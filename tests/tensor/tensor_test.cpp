// The tensor library through its public C++ headers.
#include <gtest/gtest.h>
#include <tilecast/tilecast.h>

#include <vector>

namespace tc = tilecast;

namespace {

using Floats = std::vector<float>;

tc::Tensor counting(const tc::Dims& shape) {
  return tc::arange(0.0, tc::Layout::dense(shape).numel()).view(shape);
}

Floats values(const tc::Tensor& x) {
  const tc::Tensor dense = x.clone(tc::MemoryFormat::contiguous);
  return {dense.data<float>(), dense.data<float>() + dense.numel()};
}

TEST(Tensor, ViewsShareTheirElements) {
  const tc::Tensor x = counting({2, 3});
  x.select(1, -1) *= 10;
  EXPECT_EQ(values(x.transpose(0, 1)), (Floats{0, 3, 1, 4, 20, 50}));
  EXPECT_FALSE(tc::shares_memory(x.select(1, 0), x.select(1, 1)));
  EXPECT_THROW(x.transpose(0, 1).view({6}), tc::Error);
}

TEST(Tensor, SubscriptsReadAndAssign) {
  const tc::Tensor x = counting({2, 3});
  EXPECT_EQ(values(tc::index(x, {1, tc::Index::slice({}, {}, -2)})), (Floats{5, 3}));
  tc::index_put(x, {tc::gt(x, 3)}, -1);
  EXPECT_EQ(values(tc::index(x, {tc::Index::ellipsis(), tc::arange(1, 3)})),
            (Floats{1, 2, -1, -1}));
}

TEST(Tensor, OperatorsPromoteAndReduce) {
  const tc::Tensor halves = tc::arange(0, 4) / 2;
  EXPECT_EQ(halves.dtype(), tc::DType::float32);
  EXPECT_EQ(tc::sum(1 - halves).item().as<double>(), 1);
  EXPECT_EQ(values(tc::matmul(tc::stack({halves, halves}), tc::ones({4}))), (Floats{3, 3}));
  EXPECT_EQ(tc::amax(counting({2, 3}), {0}, {.keepdim = true}).shape(), (tc::Dims{1, 3}));
}

TEST(Tensor, AWritablePointerEndsDeferral) {
  const tc::Tensor x = counting({2, 2}).transpose(0, 1);
  const tc::Tensor early = x.reshape({4});
  EXPECT_TRUE(early.is_deferred());
  auto* const data = x.mutable_data<float>();
  const tc::Tensor late = x.reshape({4});
  data[0] = 9;
  EXPECT_EQ(values(early), (Floats{0, 2, 1, 3}));
  EXPECT_EQ(values(late), (Floats{0, 2, 1, 3}));
}

TEST(Tensor, AMovedTensorIsReshapedInPlace) {
  tc::Tensor x = counting({2, 3}).transpose(0, 1);
  const void* const address = x.data_ptr();
  const tc::Tensor y = tc::reshape(std::move(x), {6}, {.reuse_memory = true});
  EXPECT_EQ(y.data_ptr(), address);
  EXPECT_EQ(values(y), (Floats{0, 3, 1, 4, 2, 5}));
}

TEST(Tensor, BorrowedMemoryIsNeverRearranged) {
  Floats memory{0, 1, 2, 3};
  tc::Tensor x = tc::from_blob(std::span(memory), {2, 2}).transpose(0, 1);
  EXPECT_EQ(values(tc::reshape(std::move(x), {4}, {.reuse_memory = true})), (Floats{0, 2, 1, 3}));
  EXPECT_EQ(memory, (Floats{0, 1, 2, 3}));
}

TEST(Tensor, AnUndefinedTensorIsRefused) {
  EXPECT_THROW(tc::Tensor() + 1, tc::Error);
  EXPECT_THROW(tc::Tensor().fill_(1), tc::Error);
}

TEST(Stream, KeepsItsOrderAndItsErrors) {
  const tc::Tensor x = counting({3});
  const tc::Stream stream;
  {
    const tc::StreamGuard guard(stream);
    for (int i = 0; i < 3000; ++i) x += 1;
    tc::index(x, {tc::arange(2, 4)});
  }
  EXPECT_EQ(values(x), (Floats{3000, 3001, 3002}));
  EXPECT_THROW(stream.synchronize(), tc::Error);
  EXPECT_NO_THROW(tc::synchronize());
}

}  // namespace

// A band of a product's rows in a thread's scratch memory: quantised, readied for pairs, or both.
#include "kernels/staged_rows.h"

#include <utility>

#include "base/cpu.h"
#include "base/float_mode.h"

namespace tilecast {
namespace {

/// An odd number of lines keeps rows in different cache sets.
int64_t odd_lines(int64_t words) { return round_up(words, 2 * kPanel) + kPanel; }

float* quantized_rows(std::byte* scratch) { return reinterpret_cast<float*>(scratch + kCacheLine); }

}  // namespace

StagedRows::StagedRows(const Product& product, std::vector<Pass> passes, int64_t most_rows)
    : passes_(std::move(passes)),
      quantizer_(product.quantizer),
      paired_(product.paired),
      first_operand_(Product::kFirstExtra + count(product.extras)),
      int16_depth_(product.int16_depth),
      columns_(product.c.shape.back()),
      a_stride_(product.a.strides[product.a.rank() - 2]),
      most_rows_(most_rows),
      quantized_pitch_(quantizer_ ? odd_lines(product.a.shape.back()) : 0),
      paired_pitch_(odd_lines(passes_.front().depth.size())) {
  static_assert(kStagedHeader == kPanel, "the spare line of each row holds its header");
}

int64_t StagedRows::paired_offset(int64_t pass) const {
  return kCacheLine +
         most_rows_ * (quantized_pitch_ + pass * paired_pitch_) * int64_t{sizeof(float)};
}

float* StagedRows::paired_rows(std::byte* scratch, int pass) const {
  return reinterpret_cast<float*>(scratch + paired_offset(pass)) + kStagedHeader;
}

const float* StagedRows::first_row(std::byte* scratch, int pass) const {
  return paired_ ? paired_rows(scratch, pass) : quantized_rows(scratch) + passes_[pass].depth.begin;
}

Survey StagedRows::survey(const Task& task, int pass) const {
  return Survey::of_pass(task.operand<float>(first_operand_ + (quantizer_ ? 2 : 0)),
                         int16_depth_ > 0, columns_, pass);
}

void StagedRows::stage(const float* a, Range rows, const Task& task) const {
  if (std::exchange(*reinterpret_cast<int64_t*>(task.scratch), rows.end) == rows.end) return;
  const float* in = a + rows.begin * a_stride_;
  int64_t stride = a_stride_;
  if (quantizer_) {
    const FloatMode mode(Denormals::keep);  // As the kernel that only quantises does.
    quantize_rows(quantizer_->rows(quantized_rows(task.scratch), quantized_pitch_, in, stride,
                                   rows.size(), task.data + first_operand_));
    in = quantized_rows(task.scratch);
    stride = quantized_pitch_;
  }
  for (int pass = 0; paired_ && pass < count(passes_); ++pass) {
    const Pass& now = passes_[pass];
    stage_for_pairs({.out = paired_rows(task.scratch, pass),
                     .pitch = paired_pitch_,
                     .in = in + now.depth.begin,
                     .stride = stride,
                     .rows = rows.size(),
                     .depth = now.depth.size(),
                     .int16_depth = now.share_of(int16_depth_)},
                    survey(task, pass));
  }
}

}  // namespace tilecast

// A band of a product's rows in a thread's scratch memory: quantised, readied for pairs, or both.
#pragma once

#include "kernels/depth_passes.h"
#include "kernels/matrix_engine.h"
#include "kernels/pairs.h"

namespace tilecast {

/// The memory starts with a line that says which band it holds. Then come the quantised rows, and
/// then the rows for pairs, pass by pass.
class StagedRows {
 public:
  /// The most words that a band should have, unless it is only a few tiles.
  static constexpr int64_t kMostWords = 400 << 10;

  static bool serve(const Product& product) { return product.paired || product.quantizer; }
  StagedRows(const Product& product, std::vector<Pass> passes, int64_t most_rows);

  int64_t bytes() const { return paired_offset(paired_ ? count(passes_) : 0); }
  /// Stages these rows of `a`, unless the thread's last task had the same.
  void stage(const float* a, Range rows, const Task& task) const;

  /// Where the band's part for a pass starts, and how far its rows lie apart.
  const float* first_row(std::byte* scratch, int pass) const;
  int64_t pitch() const { return paired_ ? paired_pitch_ : quantized_pitch_; }
  /// Of B, for pairs.
  Survey survey(const Task& task, int pass) const;

 private:
  int64_t paired_offset(int64_t pass) const;
  float* paired_rows(std::byte* scratch, int pass) const;

  std::vector<Pass> passes_;
  std::optional<Quantizer> quantizer_;
  bool paired_;
  int first_operand_;  // After the extras.
  int64_t int16_depth_, columns_, a_stride_, most_rows_, quantized_pitch_, paired_pitch_;
};

}  // namespace tilecast

// The places of the true elements.
#include "ops/nonzero.h"

#include <algorithm>
#include <cstring>

#include "ops/schedule.h"

namespace tilecast {
namespace {

/// Stores the positions of the first `most` of `size` bools that are true, and returns how many.
int64_t find_true(const std::uint8_t* flags, int64_t size, int64_t* out, int64_t most) {
  constexpr int64_t kWord = sizeof(std::uint64_t);
  int64_t found = 0;
  int64_t at = 0;
  for (; at + kWord <= size && found + kWord <= most; at += kWord) {
    std::uint64_t word = 0;
    std::memcpy(&word, flags + at, kWord);
    for (int64_t i = 0; word != 0 && i < kWord; ++i) {
      out[found] = at + i;
      found += flags[at + i] != 0 ? 1 : 0;
    }
  }
  for (; at < size && found < most; ++at) {
    if (flags[at] != 0) out[found++] = at;
  }
  return found;
}

/// Row by row, so that no position needs a division.
void store_places(const Task& task, const Dims& shape, int64_t total) {
  const int last = shape.size() - 1;
  auto* out = task.operand<int64_t>(0);
  Dims row = Dims::filled(last, 0);
  int64_t found = 0;
  for (int64_t start = 0; start < product(shape); start += shape[last]) {
    const int64_t more = find_true(task.operand<std::uint8_t>(1) + start, shape[last],
                                   out + last * total + found, total - found);
    for (int axis = 0; axis < last; ++axis) {
      std::fill_n(out + axis * total + found, more, row[axis]);
    }
    found += more;
    for (int axis = last - 1; axis >= 0 && ++row[axis] == shape[axis]; --axis) row[axis] = 0;
  }
  check(found == total, "{} elements are true, not {}", found, total);
}

}  // namespace

void NonZero::infer(Inference& in) {
  in.set_dtype(DType::int64);
  check(in.dtype(0) == DType::boolean && in.elements(1).size() == 1,
        "the inputs must be bools and their count");
  in.set_shape({in.rank(0), in.elements(1)[0]});
}

Operand NonZero::prepare(Call& call) {
  const Operand out = call.allocate({0, 1});
  const auto run = [shape = call[0].shape(), total = out.shape()[1]](const Task& task) {
    store_places(task, shape, total);
  };
  call.schedule.launch({.name = "nonzero", .run = run}, {out, call.schedule.contiguous(call[0])});
  return out;
}

}  // namespace tilecast

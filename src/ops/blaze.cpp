// Blaze: the parts of its keys.
#include "ops/blaze.h"

#include <algorithm>
#include <bit>

#include "base/integers.h"
#include "tensor/values.h"

namespace tilecast {

void append_layout(std::vector<int64_t>& key, const Tensor& tensor) {
  key.push_back(tensor.dim());
  key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
  // The stride of an axis of size 1 is never used, and libraries differ in what they report.
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    key.push_back(tensor.shape()[axis] > 1 ? tensor.strides()[axis] : 0);
  }
}

void append_values(std::vector<int64_t>& key, const Tensor& tensor) {
  if (is_floating(tensor.dtype())) {
    for (const double value : to_doubles(tensor)) key.push_back(std::bit_cast<int64_t>(value));
  } else {
    std::ranges::copy(to_integers(tensor), std::back_inserter(key));
  }
}

}  // namespace tilecast

// Running one operator at once, on tensors.
#include "ops/eager.h"

#include <tilecast/threads.h>

#include "base/float_mode.h"
#include "ops/assemble.h"
#include "ops/schedule.h"
#include "tensor/storage.h"

namespace tilecast {

Tensor evaluate(const Op& op, std::span<const Tensor> inputs, int threads,
                Allocator allocate_result) {
  const FloatMode mode(Denormals::keep);
  Schedule schedule(threads);
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back(schedule.constant(input));
  const Operand result = schedule.call(op, operands);

  std::vector<std::byte*> addresses;
  for (Buffer& buffer : schedule.buffers()) {
    if (buffer.kind == Buffer::Kind::temporary) {
      const bool is_result = count(addresses) == result.buffer;
      Block block = is_result ? allocate_result(buffer.bytes) : allocate(buffer.bytes);
      buffer.value = {std::make_shared<Storage>(std::move(block), buffer.bytes), DType::uint8, {}};
    }
    addresses.push_back(static_cast<std::byte*>(const_cast<void*>(buffer.value.data_ptr())));
  }
  for (const Step& step : schedule.steps()) {
    step.run(addresses, allocate(step.scratch_bytes(threads)).get(), threads);
  }
  return schedule.value(result);
}

Tensor evaluate(const Op& op, std::span<const Tensor> inputs) {
  return evaluate(op, inputs, get_num_threads(), [](int64_t bytes) { return allocate(bytes); });
}

Tensor copy_of(const Tensor& tensor) { return evaluate(Copy{}, {tensor}); }

}  // namespace tilecast

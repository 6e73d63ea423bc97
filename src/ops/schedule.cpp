// Kernels in order, and the buffers between them.
#include "ops/schedule.h"

#include <algorithm>
#include <array>

#include "base/cpu.h"
#include "base/device_memory.h"
#include "base/sanitizer.h"
#include "base/threads.h"
#include "base/trace.h"
#include "ops/backend.h"
#include "ops/derived.h"
#include "ops/elementwise.h"
#include "tensor/transfer.h"

namespace tilecast {
namespace {

int64_t addressed_bytes(const Operand& x) { return distinct_elements(x.layout) * size_of(x.dtype); }

/// From the buffer of the first of `inputs`. Views that overlap, as in a stencil, count once.
int64_t bytes_read(std::span<const Operand> inputs) {
  auto [low, high] = inputs[0].layout.extent();
  int64_t bytes = 0;
  for (auto x = inputs.begin(); x != inputs.end(); ++x) {
    const auto same = [&](const Operand& y) {
      return y.buffer == x->buffer && y.layout == x->layout;
    };
    if (x->buffer != inputs[0].buffer || std::any_of(inputs.begin(), x, same)) continue;
    bytes += addressed_bytes(*x);
    low = std::min(low, x->layout.extent().first);
    high = std::max(high, x->layout.extent().second);
  }
  return std::min(bytes, (high - low) * size_of(inputs[0].dtype));
}

Traffic traffic_of(const Kernel& kernel, std::span<const Operand> operands,
                   std::span<const Buffer> buffers) {
  const int64_t written = addressed_bytes(operands[0]);
  Traffic traffic{written, 0, written};
  for (auto x = operands.begin() + 1; x != operands.end(); ++x) {
    if (std::ranges::find(operands.begin() + 1, x, x->buffer, &Operand::buffer) != x) continue;
    const int64_t read = bytes_read({x, operands.end()});
    traffic.bytes += read;
    if (buffers[x->buffer].kind == Buffer::Kind::constant) traffic.constant_bytes += read;
  }
  // A kernel that moves less than its operands hold leaves constants unread, such as a fallback's.
  const int64_t unread = traffic.bytes - kernel.bytes.value_or(traffic.bytes);
  traffic.bytes -= unread;
  traffic.constant_bytes -= std::clamp<int64_t>(unread, 0, traffic.constant_bytes);
  return traffic;
}

KernelWork work_of(const Step& step) {
  const Kernel& kernel = step.kernel;
  return {.name = kernel.name,
          .algorithm = kernel.algorithm,
          .operation = step.operation,
          .copy_cause = step.copy_cause,
          .shapes = step.shapes,
          .compute = *kernel.compute,
          .matrix = kernel.matrix,
          .tasks = kernel.tasks,
          .flops = kernel.flops,
          .bytes = step.traffic.bytes,
          .constant_bytes = step.traffic.constant_bytes,
          .output_bytes = step.traffic.output_bytes,
          .origin = step.origin,
          .device = kernel.device};
}

void run_on_device(const Step& step, std::byte* const* data, std::byte* scratch) {
  std::optional<FaultRecord> record;
  if (step.kernel.may_fault) record.emplace();
  const DeviceLaunch launch{*current_device_stream(), record ? record->address() : nullptr};
  const auto queue = [&] { step.kernel.run({data, scratch, 0, &launch}); };
  tracing() ? run_traced(work_of(step), launch.stream, queue) : queue();
  const Fault fault = record ? record->read() : Fault{};
  if (fault.kind == Fault::bad_index) throw_bad_index(fault.index, fault.size, fault.axis);
  check(fault.kind == Fault::none, "integer division by zero");
}

}  // namespace

int64_t Step::scratch_stride() const { return round_up(kernel.scratch_bytes, 2 * kCacheLine); }

void Step::unpoison(std::span<const Buffer> buffers, std::span<std::byte* const> addresses,
                    std::byte* scratch, int threads) const {
  for (const Access& access : operands) {
    const Buffer& buffer = buffers[access.buffer];
    if (buffer.kind == Buffer::Kind::temporary)
      tilecast::unpoison(addresses[access.buffer], buffer.bytes);
  }
  for (int64_t at = 0; at < scratch_bytes(threads); at += scratch_stride()) {
    tilecast::unpoison(scratch + at, kernel.scratch_bytes);
  }
}

std::array<std::byte*, kMaxOperands> Step::locate(std::span<std::byte* const> buffers) const {
  std::array<std::byte*, kMaxOperands> data;
  for (int i = 0; i < count(operands); ++i) {
    data[i] = buffers[operands[i].buffer] + operands[i].offset;
  }
  return data;
}

void Step::reset_scratch(std::byte* scratch, int threads) const {
  if (!kernel.remembers) return;
  for (int64_t at = 0; at < scratch_bytes(threads); at += scratch_stride()) {
    *reinterpret_cast<int64_t*>(scratch + at) = 0;
  }
}

void Step::run(std::span<std::byte* const> buffers, std::byte* scratch, int threads) const {
  const std::array<std::byte*, kMaxOperands> data = locate(buffers);
  if (kernel.device != Device::cpu) return run_on_device(*this, data.data(), scratch);
  reset_scratch(scratch, threads);
  const int64_t stride = scratch_stride();
  const auto run_task = [&](int64_t task, int worker) {
    kernel.run({data.data(), scratch + worker * stride, task});
  };
  if (tracing()) [[unlikely]] {
    run_traced(work_of(*this), threads, run_task);
  } else {
    parallel_for(threads, kernel.tasks, run_task);
  }
}

void Step::attribute(std::string_view name, std::span<const Operand> inputs,
                     const Operand& result) {
  operation = name;
  // A concatenation has a step for each input, and each would list them all.
  inputs = inputs.first(std::min<std::size_t>(inputs.size(), kMaxOperands));
  shapes.resize(inputs.size() + 1);
  std::ranges::transform(inputs, shapes.begin(), &Operand::shape);
  shapes.back() = result.shape();
}

void Schedule::expect_table(int64_t items, int64_t each) const {
  // A position and a weight, in lists that grow by doubling.
  constexpr double kEntryBytes = 32;
  const double bytes = kEntryBytes * static_cast<double>(items) * static_cast<double>(each);
  if (bytes <= static_cast<double>(table_bytes_)) return;
  fail(ErrorKind::memory, "its table of positions would take {:.0f} bytes, but the limit is {}",
       bytes, table_bytes_);
}

Operand Schedule::add_buffer(Buffer buffer, DType dtype, const Layout& layout) {
  buffers_.push_back(std::move(buffer));
  return {dtype, layout, count(buffers_) - 1};
}

// The address of a constant's or an input's buffer is that of the tensor's first element.

Operand Schedule::constant(const Tensor& value) {
  return add_buffer({Buffer::Kind::constant, 0, value}, value.dtype(),
                    {value.shape(), value.strides()});
}

Operand Schedule::input(const Tensor& like, bool fixed) {
  return add_buffer({Buffer::Kind::input, 0, fixed ? mirrored(like, Device::cpu) : Tensor()},
                    like.dtype(), {like.shape(), like.strides()});
}

Operand Schedule::temporary(DType dtype, const Layout& dense) {
  return add_buffer({Buffer::Kind::temporary, dense.numel() * size_of(dtype)}, dtype, dense);
}

Tensor Schedule::value(const Operand& operand) const {
  const Tensor& whole = buffers_[operand.buffer].value;
  if (!whole.defined()) return {};
  Layout layout = operand.layout;
  layout.offset += whole.layout().offset;
  return {whole.storage(), operand.dtype, layout};
}

Operand Schedule::derive(const Op& op, const Operand& weights) {
  if (!can_derive(weights)) return call(op, {weights});
  return constant(derived_->get(op, value(weights), threads_));
}

Operand Schedule::dense_weights(const Operand& weights, DType dtype) {
  if (can_derive(weights)) return constant(derived_->on_device(value(weights), dtype));
  return to_order(cast(weights, dtype), iota(weights.rank()));
}

void Schedule::upload_constants() {
  if (device_ == Device::cpu) return;
  for (const Step& step : steps_) {
    for (const Access& access : step.operands) {
      auto& [kind, bytes, value] = buffers_[access.buffer];
      if (kind != Buffer::Kind::constant || value.device() == device_) continue;
      value = derived_ != nullptr ? derived_->on_device(value) : mirrored(value, device_);
    }
  }
}

Operand Schedule::call(const Op& op, std::span<const Operand> inputs, const Dims& wish) {
  const std::size_t launched = steps_.size() + withdrawn_;
  const int known_buffers = count(buffers_);
  std::vector<Request>* const journal = std::exchange(journal_, nullptr);
  const Operand result = prepare(op, inputs, wish);
  journal_ = journal;
  const std::size_t first = launched - withdrawn_;
  if (journal != nullptr && (steps_.size() > first || result.buffer >= known_buffers)) {
    journal->push_back({op, {inputs.begin(), inputs.end()}, result});
  }
  for (Step& step : std::span(steps_).subspan(first)) step.attribute(op.name(), inputs, result);
  return result;
}

Operand Schedule::prepare(const Op& op, std::span<const Operand> inputs, const Dims& wish) {
  std::vector<Fact> facts;
  std::vector<const Fact*> pointers;
  facts.reserve(inputs.size());
  pointers.reserve(inputs.size());
  for (const Operand& input : inputs) {
    Fact& fact = facts.emplace_back(input.dtype, to_shape(input.shape()));
    fact.name = input.name;
    if (op.reads_value(count(pointers))) fact.constant = value(input);
    pointers.push_back(&fact);
  }
  Call call(*this, inputs, pointers, wish, std::exchange(offer_, nullptr));
  op.infer(call);
  const Layout dense = Layout::dense(call.result_shape());
  if (dense.numel() == 0) return temporary(call.result().dtype, dense);
  if (device_ != Device::cpu) {
    if (const std::optional<Operand> result = backend().prepare(op, call)) return *result;
  }
  if (op.needs_float32() && is_floating(inputs[0].dtype) && size_of(inputs[0].dtype) == 2) {
    return call_widened(op, inputs, wish);
  }
  return op.prepare(call);
}

Operand Schedule::call_widened(const Op& op, std::span<const Operand> inputs, const Dims& wish) {
  note("16-bit floats are widened to float32 and back by kernels of their own");
  const DType narrow = inputs[0].dtype;
  std::vector<Operand> widened;
  widened.reserve(inputs.size());
  for (const Operand& input : inputs) {
    widened.push_back(input.dtype == narrow ? cast(input, DType::float32) : input);
  }
  return cast(call(op, widened, wish), narrow);
}

void Schedule::launch(Kernel kernel, std::span<const Operand> operands, InPlace in_place) {
  assert(count(operands) <= kMaxOperands);
  check_supported(journal_ == nullptr, "this call cannot be traced");
  const Operand& out = operands[0];
  if (out.layout.numel() == 0) return;
  check_supported(kernel.device == device_,
                  "the CUDA back end lacks the kernel \"{}\"; run this on the CPU", kernel.name);
  Step& step = steps_.emplace_back(std::move(kernel));
  step.origin = origin_;
  step.layout = out.layout;
  step.traffic = traffic_of(step.kernel, operands, buffers_);
  if (!step.kernel.compute) step.kernel.compute = operands[operands.size() > 1 ? 1 : 0].dtype;
  step.operands.reserve(operands.size());
  for (const Operand& operand : operands) {
    step.operands.push_back({operand.buffer, operand.layout.offset * size_of(operand.dtype)});
  }
  if (in_place.from >= count(operands) - 1) return;
  const Dims order = out.layout.axis_order();
  const auto may_be_overwritten = [&](int index) {
    const Operand& x = operands[index];
    return index > in_place.from && size_of(x.dtype) == size_of(out.dtype) &&
           x.shape() == out.shape() && x.layout.offset == out.layout.offset &&
           x.layout.permuted(order).is_contiguous() && out.layout.permuted(order).is_contiguous();
  };
  for (int i = 1; i < count(operands); ++i) {
    bool reusable = true;
    for (int j = 1; reusable && j < count(operands); ++j) {
      reusable = operands[j].buffer != operands[i].buffer || may_be_overwritten(j);
    }
    if (reusable) step.reusable.push_back(operands[i].buffer);
  }
}

void Schedule::withdraw_last_step() {
  buffers_[steps_.back().operands[0].buffer].bytes = 0;
  steps_.pop_back();
  ++withdrawn_;
}

void Schedule::copy(const Operand& to, const Operand& from, std::string_view cause) {
  if (to.layout.numel() == 0) return;
  if (journal_ != nullptr) return journal_->push_back({{}, {from}, to});
  launch(backend().copy(to.layout, from.layout.broadcast_to(to.shape()), size_of(to.dtype)),
         {to, from});
  steps_.back().copy_cause = cause;
  steps_.back().shapes = {from.shape(), to.shape()};
}

Operand Schedule::to_order(const Operand& x, const Dims& order, std::string_view cause) {
  if (x.layout.permuted(order).is_contiguous()) return x;
  const Operand dense = temporary(x.dtype, Layout::dense(x.shape(), order));
  copy(dense, x, cause);
  return dense;
}

Operand Schedule::contiguous(const Operand& x) {
  return to_order(x, iota(x.rank()), "the kernel needs a contiguous operand");
}

Operand Schedule::contiguous_along(const Operand& x, int64_t axis) {
  if (x.shape()[axis] > 1 && x.layout.strides[axis] != 1) {
    return to_order(x, order_with_last(x.rank(), axis), "the kernel needs a unit stride");
  }
  Operand same = x;
  same.layout.strides[axis] = 1;
  return same;
}

Operand Schedule::reshape(const Operand& x, const Dims& shape) {
  if (const std::optional<Layout> view = x.layout.reshaped(shape)) return x.with(*view);
  return to_order(x, iota(x.rank()), "no strides can express the reshape")
      .with(Layout::dense(shape));
}

Operand Schedule::cast(const Operand& x, DType dtype) {
  return x.dtype == dtype ? x : map(Expr::input(0, x.dtype).cast(dtype), {x});
}

Operand Schedule::map(const Expr& expr, std::initializer_list<Operand> inputs, const Dims& wish) {
  return call(Elementwise{expr}, inputs, wish);
}

std::optional<Operand> Call::offered(const Dims& order) const {
  const std::optional<Operand> place = offer_ ? offer_(order) : std::nullopt;
  return place && place->shape() == result_shape() && place->dtype == result().dtype ? place
                                                                                     : std::nullopt;
}

Operand Call::allocate_strided(const Dims& order) const {
  const std::optional<Operand> place = offered(order);
  return place && place->layout.strides[order.back()] == 1 ? *place : allocate(order);
}

Dims Call::result_shape() const { return numbers_of(*result().shape); }

}  // namespace tilecast

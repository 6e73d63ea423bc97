// Running operators on tensors: planned once for each shape, then run at once or on a stream.
#include "ops/eager.h"

#include <tilecast/threads.h>

#include <bit>
#include <list>

#include "base/float_mode.h"
#include "base/long_work.h"
#include "base/queue.h"
#include "base/trace.h"
#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/blaze.h"
#include "ops/eager_hook.h"
#include "ops/eager_plan.h"
#include "tensor/overlap.h"
#include "tensor/promotion.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

using Tensors = std::span<const Tensor* const>;

/// Never destroyed, since streams may outlive static destructors.
BlazeCache<EagerPlan>& plans() {
  static auto* const cache = new BlazeCache<EagerPlan>(kDefaultCachedPlans);
  return *cache;
}

/// Lists an operator's attributes as numbers.
class KeyWriter final : public Attributes {
 public:
  std::vector<int64_t> key;

 private:
  void visit(std::string_view /*name*/, Reference value) override {
    std::visit([&](const auto* held) { append(*held); }, value);
  }
  void append(int64_t number) { key.push_back(number); }
  void append(double number) { key.push_back(std::bit_cast<int64_t>(number)); }
  void append(const Dims& dims) {
    key.push_back(dims.size());
    key.append_range(dims);
  }
  void append(const std::string& text) {
    key.push_back(std::ssize(text));
    key.append_range(text);
  }
  void append(const Expr& expr) {
    key.push_back(count(expr.code()));
    for (const auto& [fn, dtype, args, payload] : expr.code()) {
      key.insert(key.end(), {static_cast<int64_t>(fn), static_cast<int64_t>(dtype), args[0],
                             args[1], args[2], payload});
    }
  }
};

bool is_fixed(const EagerCall& call, int input) {
  return input < 32 && (call.fixed >> input & 1) != 0;
}

/// A call runs on the device if any of its tensors lies there.
Device device_of(const EagerCall& call) {
  if (call.out != nullptr && call.out->device() != Device::cpu) return call.out->device();
  for (const Tensor* input : call.inputs) {
    if (storage_of(*input).device() != Device::cpu) return input->device();
  }
  return Device::cpu;
}

/// Numbers, indices and masks travel by themselves. Anything else is likely a costly mistake.
void check_devices(const EagerCall& call, Tensors tensors, Device device) {
  for (int i = 0; i < count(tensors); ++i) {
    const Tensor& x = *tensors[i];
    const bool travels =
        i < count(call.inputs) && (x.numel() <= 1 || !is_floating(x.dtype()) || is_fixed(call, i));
    check(travels || x.device() == device,
          "one tensor is on {0}, but the one of shape {1} is on the CPU; move it with to(\"{0}\")",
          to_string(device), x.shape());
  }
}

std::shared_ptr<const EagerPlan> find_plan(const EagerCall& call, Tensors tensors, Recipe recipe) {
  constexpr std::size_t kUsualKey = 64;
  const int threads = get_num_threads();
  const bool has_out = tensors.size() > call.inputs.size();
  std::vector<int64_t> key;
  key.reserve(kUsualKey);
  key.push_back(reinterpret_cast<std::intptr_t>(call.name.data()));
  key.push_back((std::ssize(call.key) * 2 + (has_out ? 1 : 0)) << 32 | threads);
  for (const int64_t number : call.key) key.push_back(number);
  for (int i = 0; i < count(tensors); ++i) {
    key.push_back(static_cast<int64_t>(tensors[i]->dtype()) * 2 +
                  static_cast<int64_t>(tensors[i]->storage()->device()));
    append_layout(key, *tensors[i]);
    if (is_fixed(call, i)) append_values(key, *tensors[i]);
  }
  return plans().get(key, [&] {
    const FloatMode mode(Denormals::keep);
    Schedule schedule(threads, {}, nullptr, device_of(call));
    check_devices(call, tensors, schedule.device());
    std::vector<Operand> operands;
    operands.reserve(tensors.size());
    for (const Tensor* tensor : tensors) {
      operands.push_back(schedule.input(*tensor, is_fixed(call, count(operands))));
    }
    const Operand result =
        deliver(schedule, recipe(schedule, operands), has_out ? &operands.back() : nullptr);
    for (Step& step : schedule.steps()) {
      step.attribute(call.name, std::span(operands).first(call.inputs.size()), result);
    }
    return EagerPlan(std::move(schedule), result);
  });
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (address_in_storage(a) != address_in_storage(b) || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.dim(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return size_of(a.dtype()) == size_of(b.dtype());
}

/// A copy of `x` that keeps its order in memory, and its broadcast axes broadcast.
Tensor snapshot(const Tensor& x) {
  Layout distinct = x.layout();
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (x.strides()[axis] == 0 && x.shape()[axis] > 1) distinct.shape[axis] = 1;
  }
  const Dims order = distinct.axis_order();
  const Tensor copy =
      copy_of(x.with_layout(distinct.permuted(order)), "an operand could change before it is read");
  return copy.permute(inverse(order)).expand(x.shape());
}

/// Suspends the current stream for a scope.
struct AtOnce {
  std::optional<Stream> stream = exchange_stream(std::nullopt);
  ~AtOnce() { exchange_stream(std::move(stream)); }
};

std::vector<Tensor> hold(Tensors tensors) {
  std::vector<Tensor> held;
  held.reserve(tensors.size());
  for (const Tensor* tensor : tensors) held.push_back(*tensor);
  return held;
}

std::vector<const Tensor*> pointers_to(std::span<const Tensor> tensors) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return pointers;
}

void run_now(const EagerPlan& plan, Tensors tensors, const Tensor& result) {
  for (const Tensor* tensor : tensors) tensor->storage()->await(false);
  result.storage()->await(true);
  if (plan.is_brief()) return plan.run(tensors, result);
  // Other threads run meanwhile, and may drop their references.
  const std::vector<Tensor> held = hold(tensors);
  const LongWork computing;
  plan.run(pointers_to(held), result);
}

void run_on(const Stream& stream, std::string_view name, std::shared_ptr<const EagerPlan> plan,
            Tensors tensors, const Tensor& result, Storage::Use use) {
  Job job{[name, plan = std::move(plan), held = hold(tensors), result] {
    try {
      plan->run(pointers_to(held), result);
    } catch (const Error& error) {
      throw error.within(std::string(name));
    }
  }};
  wait_for_room(stream);
  const auto lock = lock_shared_state();
  for (const Tensor* tensor : tensors) tensor->storage()->order(job, Storage::Use::read);
  result.storage()->order(job, use);
  const Ticket work = enqueue(stream, std::move(job));
  for (const Tensor* tensor : tensors) tensor->storage()->record(work, Storage::Use::read);
  result.storage()->record(work, use);
}

/// Others may use exposed memory as soon as the call returns. So a write to it happens at once, and
/// so does a read of a small part of it, such as a few rows of a table that is too large to copy.
bool may_queue(const EagerCall& call, const Tensor* out, Recipe recipe) {
  constexpr int64_t kCheapCopy = 1 << 20;
  if (out != nullptr && out->storage()->exposed()) return false;
  int64_t exposed = 0;
  for (const Tensor* input : call.inputs) {
    const Storage& storage = storage_of(*input);
    if (!storage.exposed()) continue;
    exposed += std::min(storage.bytes(), input->numel() * size_of(input->dtype()));
  }
  if (exposed <= kCheapCopy) return true;
  std::vector<const Tensor*> tensors(call.inputs.begin(), call.inputs.end());
  if (out != nullptr) tensors.push_back(out);
  return find_plan(call, tensors, recipe)->bytes_moved() >= exposed;
}

Tensor run_call(const EagerCall& call, Recipe recipe) {
  const Tensor* out = call.out != nullptr && call.out->defined() ? call.out : nullptr;
  if (out != nullptr) prepare_for_write(*out);
  const std::optional<Stream>& stream = current_stream();
  const bool queued = stream && stream->device() == Device::cpu && device_of(call) == Device::cpu &&
                      may_queue(call, out, recipe);
  if (!queued && out == nullptr) {
    // The usual case needs no snapshots, and so no list of its own.
    for (const Tensor* input : call.inputs) storage_of(*input).realize();
    const std::shared_ptr<const EagerPlan> plan = find_plan(call, call.inputs, recipe);
    Tensor result = plan->new_result();
    run_now(*plan, call.inputs, result);
    return result;
  }

  std::list<Tensor> snapshots;
  std::vector<const Tensor*> tensors;
  tensors.reserve(call.inputs.size() + 1);
  for (const Tensor* input : call.inputs) {
    storage_of(*input).realize();
    if (queued && input->storage()->exposed()) {
      const AtOnce at_once;
      input = &snapshots.emplace_back(snapshot(*input));
    } else if (out != nullptr && spans_intersect(*input, *out) &&
               !(call.in_place && same_elements(*input, *out))) {
      input = &snapshots.emplace_back(snapshot(*input));
    }
    tensors.push_back(input);
  }
  if (out != nullptr) tensors.push_back(out);

  std::shared_ptr<const EagerPlan> plan = find_plan(call, tensors, recipe);
  Tensor result = out != nullptr ? *out : plan->new_result();
  if (queued) {
    run_on(*stream, call.name, std::move(plan), tensors, result,
           out != nullptr ? Storage::Use::write : Storage::Use::create);
  } else {
    run_now(*plan, tensors, result);
  }
  return result;
}

Operand call_on_constants(Schedule& schedule, const Op& op, std::span<const Tensor> inputs) {
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back(schedule.constant(input));
  return schedule.call(op, operands);
}

Tensor run_on_constants(Schedule schedule, const Operand& result, Allocator allocate_result) {
  if (Tensor view = schedule.value(result); view.defined()) return view;
  const int64_t bytes = schedule.buffers()[result.buffer].bytes;
  Tensor tensor(std::make_shared<Storage>(allocate_result(bytes), bytes), result.dtype,
                result.layout);
  EagerPlan(std::move(schedule), result).run({}, tensor);
  return tensor;
}

}  // namespace

Operand deliver(Schedule& schedule, const Operand& result, const Operand* out) {
  const Buffer& buffer = schedule.buffers()[result.buffer];
  const bool is_new = buffer.kind == Buffer::Kind::temporary;
  if (out == nullptr) return is_new ? result : schedule.call(Copy{}, {result});
  if (result.buffer == out->buffer) return result;
  check(result.shape() == out->shape(), "the result has shape {}, but must go into shape {}",
        result.shape(), out->shape());
  check_storable(result.dtype, out->dtype);
  const Operand stored = schedule.cast(result, out->dtype);
  const Dims order = out->layout.axis_order();
  const Buffer& last = schedule.buffers()[stored.buffer];
  // A temporary that lies exactly as `out` does is placed there.
  if (last.kind == Buffer::Kind::temporary &&
      last.bytes == stored.layout.numel() * size_of(stored.dtype) &&
      stored.layout.permuted(order).is_contiguous() &&
      out->layout.permuted(order).is_contiguous()) {
    return stored;
  }
  schedule.copy(*out, stored);
  return *out;
}

void prepare_for_write(const Tensor& out) {
  check(storage_of(out).writable(), "the tensor is read-only");
  check(!overlaps_itself(out.layout()),
        "cannot write to shape {} with strides {}, as some of its elements share one place (a "
        "broadcast or overlapping view); clone it first",
        out.shape(), out.strides());
  out.storage()->realize_for_write();
}

Tensor EagerCall::run(Recipe recipe) const {
  const TracedCall traced(name);
  try {
    if (EagerHook* hook = EagerHook::current) [[unlikely]] {
      return hook->intercept(*this, recipe, [&] { return run_call(*this, recipe); });
    }
    return run_call(*this, recipe);
  } catch (const Error& error) {
    throw error.within(std::string(name));
  }
}

Tensor evaluate(const Op& op, std::span<const Tensor> inputs, const Tensor& out) {
  KeyWriter writer;
  op.visited(writer);
  const std::vector<const Tensor*> pointers = pointers_to(inputs);
  EagerCall call{op.name(), writer.key, pointers, &out};
  for (int i = 0; i < std::min(count(inputs), 32); ++i) {
    if (op.reads_value(i)) call.fixed |= 1U << i;
  }
  return call.run([&](Schedule& schedule, std::span<const Operand> operands) {
    return schedule.call(op, operands.first(inputs.size()),
                         out.defined() ? out.layout().axis_order() : Dims{});
  });
}

Tensor copy_of(const Tensor& tensor, std::string_view cause) {
  const std::array inputs{&tensor};
  const std::array key{reinterpret_cast<int64_t>(cause.data())};
  return EagerCall{"copy", key, inputs}.run([&](Schedule& schedule, std::span<const Operand> x) {
    const Operand out = schedule.temporary(x[0].dtype, Layout::dense(x[0].shape()));
    schedule.copy(out, x[0], cause);
    return out;
  });
}

Tensor evaluate(const Op& op, std::span<const Tensor> inputs, int threads,
                Allocator allocate_result) {
  const FloatMode mode(Denormals::keep);
  Schedule schedule(threads);
  const Operand result = call_on_constants(schedule, op, inputs);
  return run_on_constants(std::move(schedule), result, allocate_result);
}

Evaluation evaluate_within(int64_t most, const Op& op, std::span<const Tensor> inputs,
                           int threads) {
  // A core does about this much arithmetic while it streams a byte.
  constexpr double kFlopsPerByte = 8;
  constexpr int64_t kMostTableBytes = 64 << 20;
  const FloatMode mode(Denormals::keep);
  Schedule schedule(threads);
  schedule.limit_tables(std::min(most, kMostTableBytes));
  Operand result;
  try {
    result = call_on_constants(schedule, op, inputs);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) throw;
    return {};
  }
  double cost = 0;
  for (const Step& step : schedule.steps()) {
    cost += static_cast<double>(step.traffic.bytes) +
            static_cast<double>(step.kernel.flops) / kFlopsPerByte;
  }
  if (cost > static_cast<double>(most)) return {};
  return {run_on_constants(std::move(schedule), result, &allocate_unpooled),
          static_cast<int64_t>(cost)};
}

void set_reshape_cache(bool enabled, int64_t max_size) {
  check(max_size >= 0, "max_size is {}, but may not be negative", max_size);
  plans().set_capacity(enabled ? max_size : 0);
}

CacheInfo cache_info() { return plans().info(); }

}  // namespace tilecast

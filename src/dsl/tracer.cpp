// Records this thread's eager calls, in place of running them.
#include "dsl/tracer.h"

#include <tilecast/threads.h>

#include <algorithm>

#include "base/shared_lock.h"
#include "ops/schedule.h"
#include "tensor/storage.h"

namespace tilecast::dsl {
namespace {

/// Suspends the tracer for a scope.
struct Untraced {
  EagerHook* hook = std::exchange(EagerHook::current, nullptr);
  ~Untraced() { EagerHook::current = hook; }
};

bool fills(const Layout& layout, DType dtype, int64_t bytes) {
  return layout.numel() * size_of(dtype) == bytes &&
         layout.permuted(layout.axis_order()).is_contiguous();
}

/// Its memory is never touched.
Tensor unset(DType dtype, const Layout& layout, int64_t bytes) {
  return {Storage::fresh(bytes), dtype, layout};
}

}  // namespace

Tracer::Tracer() : no_values_(std::make_shared<Work>()) {
  check(EagerHook::current == nullptr, "this thread is tracing already");
  no_values_->finish(std::make_shared<Failure>(std::make_exception_ptr(
      Error(ErrorKind::unsupported,
            "this tensor was made while tc.fuse traced a function, and has a shape but no values; "
            "a fused function cannot read values, and its results must be returned"))));
  EagerHook::current = this;
}

Tracer::~Tracer() {
  if (EagerHook::current == this) EagerHook::current = nullptr;
}

int Tracer::add_version(DType dtype, const Layout& layout) {
  recording_.versions.push_back({dtype, layout});
  return count(recording_.versions) - 1;
}

Tensor Tracer::assign(const Tensor& x, int version, bool symbolic) {
  known_[x.storage()->address()] = {x.storage(), version, symbolic};
  const auto lock = lock_shared_state();
  if (symbolic) x.storage()->record(no_values_, Storage::Use::create);
  return x;
}

Tensor Tracer::argument(const Tensor& x) {
  ++recording_.arguments;
  const Tensor stand_in = empty(x.shape(), x.dtype());
  return assign(stand_in, add_version(x.dtype(), stand_in.layout()), true);
}

const Tracer::Known* Tracer::find(const Tensor& x) const {
  const auto found = known_.find(storage_of(x).address());
  return found != known_.end() ? &found->second : nullptr;
}

Recording::Source Tracer::source_of(const Tensor& x) const {
  if (x.numel() == 0) return empty(x.shape(), x.dtype());
  const Known* known = find(x);
  if (known == nullptr) return x;
  check_supported(recording_.versions[known->version].dtype == x.dtype(),
                  "tc.fuse cannot read memory as another dtype");
  return Recording::View{known->version, x.layout()};
}

void Tracer::check_write(const Tensor& out, bool symbolic) const {
  const Known* known = find(out);
  check_supported(known == nullptr || known->version >= recording_.arguments,
                  "a fused function cannot write to its argument; clone it first");
  const auto reads_it = [&](const Recording::Step& step) {
    return std::ranges::any_of(step.inputs, [&](const Recording::Source& source) {
      const Tensor* tensor = std::get_if<Tensor>(&source);
      return tensor != nullptr && tensor->storage() == out.storage();
    });
  };
  check_supported(
      known != nullptr || (!symbolic && std::ranges::none_of(recording_.steps, reads_it)),
      "a fused function can write only to tensors that it has computed; write "
      "`y = y + x` for `y += x`");
  check_supported(!symbolic || fills(out.layout(), out.dtype(), out.storage()->bytes()),
                  "a fused function cannot write to a part of a tensor; use tc.where or tc.cat");
}

std::pair<int, Tensor> Tracer::record(const EagerCall& call, const Tensor* out, Recipe recipe) {
  std::vector<const Tensor*> tensors(call.inputs.begin(), call.inputs.end());
  if (out != nullptr) tensors.push_back(out);
  std::vector<Request> journal;
  Schedule schedule(get_num_threads());
  schedule.keep_journal(&journal);
  std::vector<Operand> operands;
  operands.reserve(tensors.size());
  for (const Tensor* tensor : tensors) {
    const int i = count(operands);
    operands.push_back(schedule.input(*tensor, i < 32 && (call.fixed >> i & 1) != 0));
  }
  const Operand* target = out != nullptr ? &operands.back() : nullptr;
  const Operand result = deliver(schedule, recipe(schedule, operands), target);
  if (target != nullptr && result.buffer != target->buffer) schedule.copy(*target, result);

  std::map<int, int> versions;  // By buffer.
  const auto source = [&](const Operand& x) -> Recording::Source {
    if (x.layout.numel() == 0) return empty(x.shape(), x.dtype);
    if (versions.contains(x.buffer)) return Recording::View{versions[x.buffer], x.layout};
    if (x.buffer >= count(tensors)) return schedule.value(x);
    Layout layout = x.layout;
    layout.offset += tensors[x.buffer]->storage_offset();
    return source_of({tensors[x.buffer]->storage(), x.dtype, layout});
  };
  for (const auto& [op, inputs, made] : journal) {
    const bool is_out = target != nullptr && made.buffer == target->buffer;
    const int64_t bytes = is_out ? out->storage()->bytes() : schedule.buffers()[made.buffer].bytes;
    check_supported(fills(made.layout, made.dtype, bytes) && !(is_out && op),
                    "tc.fuse cannot trace this call");
    Recording::Step step{op};
    std::ranges::transform(inputs, std::back_inserter(step.inputs), source);
    versions[made.buffer] = step.result = add_version(made.dtype, made.layout);
    recording_.steps.push_back(std::move(step));
  }
  const int buffer = target != nullptr ? target->buffer : result.buffer;
  const int version = versions.contains(buffer) ? versions[buffer] : -1;
  if (out != nullptr) return {version, *out};
  return {version, unset(result.dtype, result.layout, schedule.buffers()[buffer].bytes)};
}

Tensor Tracer::intercept(const EagerCall& call, Recipe recipe, FunctionRef<Tensor()> run) {
  const Tensor* out = call.out != nullptr && call.out->defined() ? call.out : nullptr;
  if (out != nullptr) prepare_for_write(*out);
  bool symbolic = out != nullptr && find(*out) != nullptr && find(*out)->symbolic;
  for (const Tensor* input : call.inputs) {
    storage_of(*input).realize();
    symbolic = symbolic || (find(*input) != nullptr && find(*input)->symbolic);
  }
  if (out != nullptr && out->numel() > 0) check_write(*out, symbolic);
  const Untraced untraced;
  if (symbolic) {
    const auto [version, result] = record(call, out, recipe);
    return version < 0 ? result : assign(result, version, true);
  }
  // The result has values, so that what cannot be recorded can become a constant.
  Tensor result = run();
  try {
    const int version =
        out == nullptr || find(*out) != nullptr ? record(call, out, recipe).first : -1;
    if (version >= 0) return assign(result, version, false);
  } catch (const Error&) {
    known_.erase(result.storage()->address());
  }
  return result;
}

std::vector<Tensor> Tracer::call(const Definition& definition, std::span<const Tensor> inputs,
                                 std::span<const Fact> likes) {
  Recording::Step step{definition};
  for (const Tensor& input : inputs) {
    storage_of(input).realize();
    step.inputs.push_back(source_of(input));
  }
  step.result = count(recording_.versions);
  recording_.steps.push_back(std::move(step));
  std::vector<Tensor> results;
  for (const Fact& like : likes) {
    const Tensor result = empty(numbers_of(*like.shape), like.dtype);
    results.push_back(assign(result, add_version(like.dtype, result.layout()), true));
  }
  return results;
}

Recording Tracer::finish(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    storage_of(output).realize();
    recording_.outputs.push_back(source_of(output));
  }
  EagerHook::current = nullptr;
  known_.clear();
  return std::move(recording_);
}

}  // namespace tilecast::dsl

// The caller's own tensors as the outputs of a run.
#include "api/output_buffers.h"

#include <algorithm>

#include "base/text.h"
#include "ops/eager.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

const Port& output_named(const Graph& graph, const std::string& name) {
  const auto name_of = [](const Port& port) -> const std::string& { return port.info.name; };
  const auto found = std::ranges::find(graph.outputs(), name, name_of);
  if (found == graph.outputs().end()) {
    fail(ErrorKind::value, "the model has no such output, only {}",
         join(graph.outputs(), [](const Port& port) { return in_quotes(port.info.name); }));
  }
  return *found;
}

/// Calls `visit(buffer, its output, that one's slot)`, and says of an error which buffer it was.
void for_each_buffer(const Graph& graph, const NamedTensors& out, const auto& visit) {
  for (const auto& [name, buffer] : out) {
    try {
      const Port& port = output_named(graph, name);
      visit(buffer, port.info, graph.inputs().size() + (&port - graph.outputs().data()));
    } catch (const Error& error) {
      throw error.within("the buffer for " + in_quotes(name));
    }
  }
}

}  // namespace

void offer_buffers(const Executable& executable, const NamedTensors& out, Workspace& workspace) {
  const Graph& graph = executable.graph();
  const auto inputs = std::span(workspace.slots).first(graph.inputs().size());
  workspace.targets.resize(workspace.slots.size());
  for_each_buffer(graph, out, [&](const Tensor& buffer, const ValueInfo& info, std::size_t slot) {
    prepare_for_write(buffer);
    check(out.find(info.name) == &buffer, "it is given twice");
    check(buffer.dtype() == info.dtype, "it is {}, but the output is {}", buffer.dtype(),
          info.dtype);
    check(buffer.device() == Device::cpu || buffer.device() == executable.device(),
          "it is on the GPU, but the model was loaded for the CPU");
    for (const auto& [name, other] : out) {
      if (&other == &buffer) break;
      check(!shares_memory(buffer, other), "it overlaps the buffer for \"{}\"", name);
    }
    const auto overlaps = [&](const Tensor& input) { return shares_memory(buffer, input); };
    if (executable.device() == Device::cpu && buffer.is_contiguous() &&
        std::ranges::none_of(inputs, overlaps)) {
      buffer.storage()->await(true);
      workspace.targets[slot] = buffer;
    }
  });
}

void fill_buffers(const Executable& executable, const NamedTensors& out, Workspace& workspace) {
  const Graph& graph = executable.graph();
  for_each_buffer(graph, out, [&](const Tensor& buffer, const ValueInfo&, std::size_t slot) {
    const Dims& shape = workspace.slots[slot].shape();
    check(buffer.shape() == shape, "it has shape {}, but the output has {}", buffer.shape(), shape);
  });
  for_each_buffer(graph, out, [&](const Tensor& buffer, const ValueInfo&, std::size_t slot) {
    const Tensor value = std::exchange(workspace.slots[slot], buffer);
    if (!workspace.targets[slot].defined()) buffer.copy_(value.to(buffer.device()));
  });
}

}  // namespace tilecast

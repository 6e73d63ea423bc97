// An operator from a plugin.
#include "ops/plugin_op.h"

#include <cstring>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/cpu.h"
#include "base/threads.h"
#include "ops/plugins.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

// Settings are a message whose fields are, by turns, a name and the bytes of its value.

class SettingsWriter final : public plugin::Attributes {
 public:
  std::string settings;

 private:
  void visit(std::string_view name, Reference value) override {
    protozero::pbf_writer message(settings);
    message.add_bytes(1, name.data(), name.size());
    const auto write = [&]<class T>(const T* held) {
      std::span<const std::byte> bytes = std::as_bytes(std::span(held, 1));
      if constexpr (!std::is_arithmetic_v<T>) bytes = std::as_bytes(std::span(*held));
      message.add_bytes(2, reinterpret_cast<const char*>(bytes.data()), bytes.size());
    };
    std::visit(write, value);
  }
};

class SettingsReader final : public plugin::Attributes {
 public:
  explicit SettingsReader(const std::string& settings) {
    try {
      for (protozero::pbf_reader message(settings);
           message.next(1, protozero::pbf_wire_type::length_delimited);) {
        std::string& value = unread[message.get_bytes()];
        if (message.next(2, protozero::pbf_wire_type::length_delimited))
          value = message.get_bytes();
      }
    } catch (const protozero::exception&) {
      fail(ErrorKind::value, "the attributes of a plugin's operator are damaged");
    }
  }

  std::map<std::string, std::string, std::less<>> unread;

 private:
  void visit(std::string_view name, Reference value) override {
    const auto found = unread.find(name);
    if (found == unread.end()) return;
    const std::string& bytes = found->second;
    const auto read = [&]<class T>(T* held) {
      std::span<std::byte> place = std::as_writable_bytes(std::span(held, 1));
      if constexpr (!std::is_arithmetic_v<T>) {
        held->resize(bytes.size() / sizeof(typename T::value_type));
        place = std::as_writable_bytes(std::span(*held));
      }
      check(place.size() == bytes.size(), "attribute \"{}\" was saved with another type", name);
      if (!bytes.empty()) std::memcpy(place.data(), bytes.data(), bytes.size());
    };
    std::visit(read, value);
    unread.erase(found);
  }
};

Dims order_for(plugin::Accepts accepts, int rank) {
  const bool moves_channels = accepts == plugin::Accepts::channels_last && rank > 2;
  return moves_channels ? order_with_last(rank, 1) : iota(rank);
}

Operand arranged(Schedule& schedule, Operand x, plugin::Accepts accepts) {
  if (accepts == plugin::Accepts::any_strides || x.rank() == 0) return x;
  if (accepts == plugin::Accepts::rows) return schedule.contiguous_along(x, x.rank() - 1);
  const Dims order = order_for(accepts, x.rank());
  x = schedule.to_order(x, order, "the plugin's operator needs its input in another order");
  // An axis of size 1 may have any stride, which a plugin should not have to know.
  x.layout.strides = Layout::dense(x.shape(), order).strides;
  return x;
}

class Run final : public plugin::Context {
 public:
  Run(int threads, std::byte* scratch, int64_t scratch_stride)
      : threads_(threads), scratch_(scratch), scratch_stride_(scratch_stride) {}

  void parallel_for(int64_t tasks, const Task& task) const override {
    tilecast::parallel_for(threads_, std::max<int64_t>(tasks, 0), [&](int64_t index, int worker) {
      task(index, scratch_ + worker * scratch_stride_);
    });
  }

 private:
  int threads_;
  std::byte* scratch_;
  int64_t scratch_stride_;
};

/// `operands` are the output and then the inputs, and `data` their addresses unless it is null.
std::span<const plugin::Input> describe(std::span<const Operand> operands, std::byte* const* data,
                                        std::array<plugin::Input, kMaxOperands>& room) {
  for (int i = 1; i < count(operands); ++i) {
    room[i] = {data != nullptr ? data[i] : nullptr, operands[i].dtype, operands[i].shape(),
               operands[i].layout.strides};
  }
  return std::span(room).subspan(1, operands.size() - 1);
}

}  // namespace

PluginOp PluginOp::of(std::string type, std::string file, std::shared_ptr<plugin::Operator> op) {
  SettingsWriter writer;
  call_plugin([&] { op->attributes(writer); });
  return {std::move(type), std::move(file), std::move(writer.settings), DType::float32,
          std::move(op)};
}

void PluginOp::attributes(Attributes& visit) {
  visit("type", type);
  visit("file", file);
  visit("settings", settings);
  visit("dtype", dtype, kDTypes.back().dtype);
  const PluginScope::Entry* entry = instance ? nullptr : PluginScope::find(type);
  if (entry == nullptr) return;
  const std::shared_ptr<plugin::Operator> op = entry->instance();
  SettingsReader reader(settings);
  call_plugin([&] { op->attributes(reader); });
  for (const auto& [name, value] : reader.unread) {
    fail(ErrorKind::unsupported, "{} of plugin \"{}\" has no attribute \"{}\"", type, entry->file,
         name);
  }
  instance = op;
}

void PluginOp::infer(Inference& in) const {
  in.set_dtype(dtype);
  if (!instance) {
    PluginScope::lack(fmt::format("{}, from the plugin \"{}\"", type, file));
    throw Undecided();
  }
  check_supported(in.inputs() < kMaxOperands, "it may have at most {} inputs", kMaxOperands - 1);
  std::vector<plugin::Type> types;
  std::vector<Dim> unknowns;
  for (int i = 0; i < in.inputs(); ++i) {
    plugin::Type& input = types.emplace_back(in.dtype(i));
    for (const Dim size : in.shape(i)) {
      input.shape.push_back(size.known() ? size.value() : plugin::Size::unknown(count(unknowns)));
      unknowns.push_back(size);
    }
  }
  plugin::Type result{};
  call_plugin([&] { result = instance->infer(types); });
  check(static_cast<std::size_t>(result.dtype) < kDTypes.size(), "its output has no valid dtype");
  in.set_dtype(result.dtype);
  Shape shape;
  for (const plugin::Size size : result.shape) {
    check(size.known() ? size.value() >= 0 : !std::ranges::all_of(unknowns, &Dim::known),
          "its output has a size that is negative or unknown");
    shape.push_back(size.known()     ? size.value()
                    : size.id() >= 0 ? unknowns.at(size.id())
                                     : in.unknown());
  }
  in.set_shape(shape);
}

Dims PluginOp::wish(int input, int rank, const Dims& /*order*/) const {
  const plugin::Accepts accepts =
      instance ? instance->accepts(input) : plugin::Accepts::any_strides;
  return accepts == plugin::Accepts::any_strides ? Dims{} : order_for(accepts, rank);
}

Operand PluginOp::prepare(Call& call) const {
  std::vector<Operand> operands{
      call.allocate(order_for(instance->accepts(0), call.result_shape().size()))};
  for (int i = 0; i < call.inputs(); ++i) {
    operands.push_back(arranged(call.schedule, call[i], instance->accepts(i)));
  }
  std::array<plugin::Input, kMaxOperands> inputs;
  plugin::Needs needs;
  call_plugin([&] { needs = instance->needs(describe(operands, nullptr, inputs)); });
  constexpr int64_t kMostScratch = int64_t{1} << 40;
  check(0 <= needs.scratch_bytes && needs.scratch_bytes <= kMostScratch,
        "it asks for {} bytes of scratch", needs.scratch_bytes);
  const int threads = call.schedule.threads();
  const int64_t stride = round_up(needs.scratch_bytes, 2 * kCacheLine);
  const auto run = [op = instance, operands, threads, stride](const Task& task) {
    std::array<plugin::Input, kMaxOperands> room;
    Run context(threads, task.scratch, stride);
    context.inputs = describe(operands, task.data, room);
    const Operand& out = operands[0];
    context.output = {task.data[0], out.dtype, out.shape(), out.layout.strides};
    call_plugin([&] { op->run(context); });
  };
  call.schedule.launch({"plugin", 1, threads * stride, needs.flops, run}, operands);
  return operands[0];
}

}  // namespace tilecast

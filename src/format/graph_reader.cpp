// From a graph's message in a .tcm file to a graph.
#include "format/graph_reader.h"

#include <algorithm>
#include <map>

#include "format/message.h"
#include "format/operators.h"
#include "format/tcm_schema.h"
#include "tensor/storage.h"

namespace tilecast::tcm {
namespace {

template <class T>
const T& element_at(const std::vector<T>& items, int64_t index) {
  check(0 <= index && index < std::ssize(items), "it refers to entry {} of {}", index,
        items.size());
  return items[index];
}

DType to_dtype(int64_t number) {
  check(0 <= number && number < count(kDTypes), "there is no dtype number {}", number);
  return kDTypes[number].dtype;
}

Dims to_dims(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }

Expr to_expr(const std::vector<int64_t>& code) {
  constexpr int kFields = 6;
  constexpr int kLongest = 1024;
  check(count(code) % kFields == 0 && count(code) <= kFields * kLongest,
        "an expression has {} numbers", code.size());
  std::vector<Expr> values;
  for (int at = 0; at < count(code); at += kFields) {
    const auto fn = static_cast<Fn>(std::clamp<int64_t>(code[at], 0, 255));
    const DType dtype = to_dtype(code[at + 1]);
    const int64_t payload = code[at + 5];
    std::vector<Expr> args;
    while (count(args) < info(fn).arity) {
      args.push_back(element_at(values, code[at + 2 + count(args)]));
    }
    check(fn != Fn::input || (0 <= payload && payload < 255), "an expression reads input {}",
          payload);
    values.push_back(fn == Fn::input      ? Expr::input(static_cast<int>(payload), dtype)
                     : fn == Fn::constant ? Expr::integer(dtype, payload)
                     : fn == Fn::cast     ? args[0].cast(dtype)
                                          : Expr::apply(fn, args));
  }
  return element_at(values, count(values) - 1);
}

/// An attribute that the file lacks keeps its default, so that operators can gain attributes.
class AttributeReader final : public Attributes {
 public:
  explicit AttributeReader(const std::vector<std::string_view>& messages) {
    for (const std::string_view bytes : messages) {
      const Message<AttributeField> message(bytes);
      unread_.emplace(message.one(AttributeField::name), message);
    }
  }

  void check_all_read() const {
    if (unread_.empty()) return;
    fail(ErrorKind::unsupported, "attribute \"{}\" is not supported by this version",
         unread_.begin()->first);
  }

 private:
  void visit(std::string_view name, Reference value) override {
    const auto entry = unread_.extract(name);
    if (!entry) return;
    const std::vector<int64_t> integers = entry.mapped().integers(AttributeField::integers);
    if (auto** real = std::get_if<double*>(&value)) {
      **real = entry.mapped().real(AttributeField::real);
    }
    if (auto** text = std::get_if<std::string*>(&value)) {
      **text = entry.mapped().one(AttributeField::text);
    }
    if (auto** integer = std::get_if<int64_t*>(&value)) **integer = element_at(integers, 0);
    if (auto** dims = std::get_if<Dims*>(&value)) **dims = to_dims(integers);
    if (auto** expr = std::get_if<Expr*>(&value)) **expr = to_expr(integers);
  }

  std::map<std::string_view, Message<AttributeField>> unread_;
};

ValueInfo read_info(const Message<PortField>& port) {
  ValueInfo info{std::string(port.one(PortField::name)), to_dtype(port.integer(PortField::dtype))};
  if (port.integer(PortField::ranked) == 0) return info;
  const std::vector<std::string_view> names = port.all(PortField::axis_name);
  std::vector<Axis>& axes = info.shape.emplace();
  for (const int64_t size : port.integers(PortField::axis_sizes)) {
    axes.push_back({size, std::string(element_at(names, count(axes)))});
  }
  return info;
}

class GraphReader {
 public:
  GraphReader(std::shared_ptr<Storage> data, int threads)
      : data_(std::move(data)), graph_(std::make_unique<Graph>(threads)) {}

  std::unique_ptr<Graph> read(const Message<GraphField>& message) {
    for (const std::string_view bytes : message.all(GraphField::input)) {
      const Message<PortField> port(bytes);
      const std::string_view fallback = port.one(PortField::fallback);
      nodes_.push_back(
          graph_->add_input(read_info(port), fallback.empty() ? Tensor() : read_tensor(fallback)));
    }
    for (const std::string_view bytes : message.all(GraphField::dim)) {
      dims_.push_back(read_dim(bytes));
    }
    for (const std::string_view bytes : message.all(GraphField::node)) {
      const Message<NodeField> node(bytes);
      nodes_.emplace_back(read_node(node))->rename(std::string(node.one(NodeField::name)));
    }
    for (const std::string_view bytes : message.all(GraphField::output)) {
      const Message<PortField> port(bytes);
      graph_->add_output(read_info(port), element_at(nodes_, port.integer(PortField::node)));
    }
    return std::move(graph_);
  }

 private:
  Tensor read_tensor(std::string_view bytes) const {
    const Message<TensorField> message(bytes);
    const DType dtype = to_dtype(message.integer(TensorField::dtype));
    const Layout layout{Layout::dense(to_dims(message.integers(TensorField::shape))).shape,
                        to_dims(message.integers(TensorField::strides)),
                        message.integer(TensorField::offset)};
    const int64_t room = data_->bytes() / size_of(dtype);
    bool fits =
        layout.strides.size() == layout.rank() && 0 <= layout.offset && layout.offset <= room;
    for (int axis = 0; fits && layout.numel() > 0 && axis < layout.rank(); ++axis) {
      const int64_t most = room / std::max<int64_t>(layout.shape[axis] - 1, 1);
      fits = layout.shape[axis] == 1 ||
             (-most <= layout.strides[axis] && layout.strides[axis] <= most);
    }
    check(fits && layout.extent().first >= 0 && layout.extent().second <= room,
          "a tensor lies outside the data");
    return {data_, dtype, layout};
  }

  std::vector<Dim> to_elements(const std::vector<int64_t>& pairs) const {
    std::vector<Dim> elements;
    for (int i = 0; i + 1 < count(pairs); i += 2) {
      elements.push_back(pairs[i] == 0 ? Dim(pairs[i + 1]) : element_at(dims_, pairs[i + 1]));
    }
    return elements;
  }

  Dim read_dim(std::string_view bytes) const {
    const Message<DimField> message(bytes);
    const std::vector<Dim> args = to_elements(message.integers(DimField::args));
    const auto op = static_cast<DimOp>(message.integer(DimField::op));
    if (op != DimOp::symbol) {
      return apply(op, element_at(args, 0), element_at(args, 1), element_at(args, 2));
    }
    const auto [input, axis] = element_at(graph_->symbols(), element_at(args, 0).value());
    return nodes_[input]->shape()[axis];
  }

  Node* read_node(const Message<NodeField>& message) {
    if (const std::string_view bytes = message.one(NodeField::constant); !bytes.empty()) {
      return graph_->constant(read_tensor(bytes));
    }
    if (const std::string_view bytes = message.one(NodeField::computed); !bytes.empty()) {
      const Message<TensorField> tensor(bytes);
      std::vector<Dim> elements = to_elements(tensor.integers(TensorField::elements));
      const Layout layout =
          dense_layout_of(elements.size(), to_dims(tensor.integers(TensorField::shape)));
      return graph_->computed(std::move(elements), layout.shape,
                              to_dtype(tensor.integer(TensorField::dtype)));
    }
    AttributeReader attributes(message.all(NodeField::attribute));
    const Op op = operator_named(message.one(NodeField::op)).visited(attributes);
    attributes.check_all_read();
    std::vector<Node*> inputs;
    for (const int64_t input : message.integers(NodeField::inputs)) {
      inputs.push_back(element_at(nodes_, input));
    }
    std::vector<Source> sources;
    const std::vector<std::string_view> names = message.all(NodeField::source_name);
    for (const std::string_view type : message.all(NodeField::source_type)) {
      sources.push_back({std::string(type), std::string(element_at(names, count(sources)))});
    }
    graph_->set_cursor(nullptr, std::move(sources));
    return graph_->add(op, std::move(inputs));
  }

  std::shared_ptr<Storage> data_;
  std::unique_ptr<Graph> graph_;
  std::vector<Node*> nodes_;
  std::vector<Dim> dims_;
};

}  // namespace

std::unique_ptr<Graph> read_graph(std::string_view message, const std::shared_ptr<Storage>& data,
                                  int threads) {
  return GraphReader(data, threads).read(Message<GraphField>(message));
}

}  // namespace tilecast::tcm

// Parses ONNX's messages. The field numbers are those of onnx.proto.
#include "onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "base/check.h"
#include "base/limits.h"

namespace tilecast::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// A field of another wire type than the expected one falls through to `skip`.
constexpr std::uint32_t number(int tag) { return protozero::tag_and_type(tag, Wire::varint); }
constexpr std::uint32_t single(int tag) { return protozero::tag_and_type(tag, Wire::fixed32); }
constexpr std::uint32_t twice(int tag) { return protozero::tag_and_type(tag, Wire::fixed64); }
constexpr std::uint32_t bytes(int tag) {
  return protozero::tag_and_type(tag, Wire::length_delimited);
}

std::string_view view(pbf_reader& field) {
  const protozero::data_view data = field.get_view();
  return {data.data(), data.size()};
}

pbf_reader fields(std::string_view message) { return {message.data(), message.size()}; }

template <class T>
void append(std::vector<T>& values, const auto& packed) {
  for (const auto value : packed) values.push_back(value);
}

/// An entry takes many times the two bytes that it may have in the file.
template <class T>
void add(std::vector<T>& list, T entry, std::string_view what, int64_t most = kMaxNodes) {
  check_supported(std::ssize(list) < most, "there may not be more than {} {}", most, what);
  list.push_back(std::move(entry));
}

/// A repeated number may come packed or one at a time.
void read_integers(pbf_reader& field, std::vector<int64_t>& values) {
  if (field.wire_type() == Wire::varint) {
    values.push_back(field.get_int64());
  } else {
    append(values, field.get_packed_int64());
  }
}

std::string_view domain_of(std::string_view name) { return name == "ai.onnx" ? "" : name; }

std::pair<std::string_view, std::string_view> parse_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(1): entry.first = view(field); break;
      case bytes(2): entry.second = view(field); break;
      default: field.skip();
    }
  }
  return entry;
}

AttributeProto parse_attribute(std::string_view message) {
  AttributeProto attribute;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(1): attribute.name = view(field); break;
      case single(2):
      case single(7): attribute.reals.push_back(field.get_float()); break;
      case bytes(7): append(attribute.reals, field.get_packed_float()); break;
      case number(3):
      case number(8):
      case bytes(8): read_integers(field, attribute.integers); break;
      case bytes(4):
      case bytes(5):
      case bytes(6): attribute.bytes = view(field); break;
      case bytes(9): attribute.texts.push_back(view(field)); break;
      case number(20): attribute.type = field.get_int64(); break;
      case bytes(21): attribute.reference = view(field); break;
      default: field.skip();
    }
  }
  return attribute;
}

NodeProto parse_node(std::string_view message) {
  NodeProto node;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(1): add(node.inputs, view(field), "inputs of a node"); break;
      case bytes(2): add(node.outputs, view(field), "outputs of a node", kMaxNodeOutputs); break;
      case bytes(3): node.name = view(field); break;
      case bytes(4): node.op_type = view(field); break;
      case bytes(5):
        add(node.attributes, parse_attribute(view(field)), "attributes of a node", kMaxAttributes);
        break;
      case bytes(7): node.domain = domain_of(view(field)); break;
      case bytes(8): node.overload = view(field); break;
      default: field.skip();
    }
  }
  return node;
}

Axis parse_axis(std::string_view message) {
  Axis axis;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case number(1): axis.size = std::max<int64_t>(field.get_int64(), -1); break;
      case bytes(2): axis.name = view(field); break;
      default: field.skip();
    }
  }
  return axis;
}

void parse_tensor_type(std::string_view message, ValueProto& value) {
  value.kind = "tensor";
  for (pbf_reader field = fields(message); field.next();) {
    if (field.tag_and_type() == number(1)) {
      value.data_type = field.get_int64();
    } else if (field.tag_and_type() == bytes(2)) {
      std::vector<Axis>& axes = value.shape.emplace();
      for (pbf_reader axis = field.get_message(); axis.next(1, Wire::length_delimited);) {
        axes.push_back(parse_axis(view(axis)));
      }
    } else {
      field.skip();
    }
  }
}

void parse_type(std::string_view message, ValueProto& value) {
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(1): parse_tensor_type(view(field), value); continue;
      case bytes(4): value.kind = "sequence"; break;
      case bytes(5): value.kind = "map"; break;
      case bytes(7): value.kind = "opaque"; break;
      case bytes(8): value.kind = "sparse tensor"; break;
      case bytes(9): value.kind = "optional"; break;
      default: break;
    }
    field.skip();
  }
}

ValueProto parse_value(std::string_view message) {
  ValueProto value;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(1): value.name = view(field); break;
      case bytes(2): parse_type(view(field), value); break;
      default: field.skip();
    }
  }
  return value;
}

void parse_opset(std::string_view message, Opsets& opsets) {
  pbf_reader version = fields(message);
  opsets[domain_of(parse_entry(message).first)] =
      version.next(2, Wire::varint) ? version.get_int64() : 0;
}

void parse_function(std::string_view message, ModelProto& model) {
  FunctionProto function;
  std::array<std::string_view, 3> key;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(1): key[1] = view(field); break;
      case bytes(4): function.inputs.push_back(view(field)); break;
      case bytes(5): function.outputs.push_back(view(field)); break;
      case bytes(7): add(function.nodes, parse_node(view(field)), "nodes in a function"); break;
      case bytes(9): parse_opset(view(field), function.opsets); break;
      case bytes(10): key[0] = domain_of(view(field)); break;
      case bytes(11):
        add(function.defaults, parse_attribute(view(field)), "attributes of a function",
            kMaxAttributes);
        break;
      case bytes(13): key[2] = view(field); break;
      default: field.skip();
    }
  }
  model.functions[key] = std::move(function);
}

}  // namespace

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor{.message = message};
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case number(1):
      case bytes(1): read_integers(field, tensor.dims); break;
      case number(2): tensor.data_type = field.get_int64(); break;
      case bytes(8): tensor.name = view(field); break;
      case bytes(9): tensor.raw_data = view(field); break;
      case bytes(13): tensor.external_data.insert(parse_entry(view(field))); break;
      case number(14): tensor.external = field.get_int64() == 1; break;
      default: field.skip();
    }
  }
  return tensor;
}

std::vector<int64_t> listed_integers(const TensorProto& tensor) {
  std::vector<int64_t> values;
  for (pbf_reader field = fields(tensor.message); field.next();) {
    switch (field.tag_and_type()) {
      case number(5):
      case number(7):
      case number(11):
      case bytes(5):
      case bytes(7):
      case bytes(11): read_integers(field, values); break;
      default: field.skip();
    }
  }
  return values;
}

std::vector<double> listed_reals(const TensorProto& tensor) {
  std::vector<double> values;
  for (pbf_reader field = fields(tensor.message); field.next();) {
    switch (field.tag_and_type()) {
      case single(4): values.push_back(field.get_float()); break;
      case bytes(4): append(values, field.get_packed_float()); break;
      case twice(10): values.push_back(field.get_double()); break;
      case bytes(10): append(values, field.get_packed_double()); break;
      default: field.skip();
    }
  }
  return values;
}

GraphProto parse_graph(std::string_view message) {
  GraphProto graph;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case bytes(2): graph.name = view(field); break;
      case bytes(10): graph.description = view(field); break;
      case bytes(1): add(graph.nodes, parse_node(view(field)), "nodes in a graph"); break;
      case bytes(5): add(graph.initializers, parse_tensor(view(field)), "initializers"); break;
      case bytes(11): add(graph.inputs, parse_value(view(field)), "inputs"); break;
      case bytes(12): add(graph.outputs, parse_value(view(field)), "outputs"); break;
      case bytes(13): add(graph.values, parse_value(view(field)), "declared values"); break;
      case bytes(15): graph.has_sparse_initializers = true; [[fallthrough]];
      default: field.skip();
    }
  }
  return graph;
}

ModelProto parse_model(std::string_view message) {
  ModelProto model;
  for (pbf_reader field = fields(message); field.next();) {
    switch (field.tag_and_type()) {
      case number(1): model.ir_version = field.get_int64(); break;
      case bytes(2): model.producer = view(field); break;
      case bytes(3): model.producer_version = view(field); break;
      case bytes(4): model.domain = view(field); break;
      case number(5): model.version = field.get_int64(); break;
      case bytes(6): model.description = view(field); break;
      case bytes(7): model.graph = parse_graph(view(field)); break;
      case bytes(8): parse_opset(view(field), model.opsets); break;
      case bytes(14): model.properties.insert(parse_entry(view(field))); break;
      case bytes(25): parse_function(view(field), model); break;
      default: field.skip();
    }
  }
  return model;
}

}  // namespace tilecast::onnx

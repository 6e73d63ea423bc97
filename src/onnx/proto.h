// The parts of ONNX's messages that tilecast reads. Text and data stay in the file's mapping.
#pragma once

#include <tilecast/value_info.h>

#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/integers.h"

namespace tilecast::onnx {

struct TensorProto {
  std::string_view name;
  std::vector<int64_t> dims;
  int64_t data_type = 0;
  std::optional<std::string_view> raw_data;
  bool external = false;
  std::map<std::string_view, std::string_view> external_data;
  std::string_view message;  ///< All of it, for the values that are stored one by one.
};

struct AttributeProto {
  /// AttributeProto.AttributeType, as far as it is read.
  enum class Type : std::uint8_t {
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    texts = 8
  };

  std::string_view name;
  int64_t type = 0;
  std::vector<double> reals;      ///< One or a list.
  std::vector<int64_t> integers;  ///< Likewise.
  std::string_view bytes;         ///< Text, or the message of a tensor or a graph.
  std::vector<std::string_view> texts;
  std::string_view reference;  ///< In a function: the caller's attribute that it stands for.
};

struct NodeProto {
  std::string_view name, op_type, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueProto {
  std::string_view name;
  std::string_view kind = "untyped";  ///< "tensor", "sequence" and so on.
  int64_t data_type = 0;
  std::optional<std::vector<Axis>> shape;
};

struct GraphProto {
  std::string_view name, description;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueProto> inputs, outputs, values;
  bool has_sparse_initializers = false;
};

/// The version of each domain. The default domain is "".
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  int64_t ir_version = 0;
  std::string_view producer, producer_version, domain, description;
  int64_t version = 0;
  std::map<std::string_view, std::string_view> properties;
  Opsets opsets;
  std::optional<GraphProto> graph;
  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, FunctionProto> functions;
};

// These throw protozero's exceptions for malformed messages.
ModelProto parse_model(std::string_view message);
GraphProto parse_graph(std::string_view message);
TensorProto parse_tensor(std::string_view message);

/// The values of a tensor without raw data.
std::vector<int64_t> listed_integers(const TensorProto& tensor);
std::vector<double> listed_reals(const TensorProto& tensor);

}  // namespace tilecast::onnx

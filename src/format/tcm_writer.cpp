// Writing .tcm files.
#include <xxhash.h>

#include <protozero/pbf_builder.hpp>
#include <unordered_map>

#include "base/cpu.h"
#include "format/operators.h"
#include "format/tcm.h"
#include "format/tcm_schema.h"
#include "tensor/storage.h"

namespace tilecast::tcm {
namespace {

using protozero::pbf_builder;

template <class Field>
void add_list(pbf_builder<Field>& message, Field field, const auto& values) {
  message.add_packed_sint64(field, values.begin(), values.end());
}

/// Appends bytes to the file's data, and hashes each chunk.
class DataWriter {
 public:
  explicit DataWriter(OutputFile& file) : file_(file) {}

  /// Returns where they start, which is on a cache line.
  int64_t add(std::span<const std::byte> bytes) {
    static constexpr std::array<std::byte, kCacheLine> kPadding{};
    const int64_t start = size_;
    append(bytes);
    append(std::span(kPadding).first(round_up(size_, kCacheLine) - size_));
    return start;
  }

  int64_t size() const { return size_; }

  std::vector<std::uint64_t> finish() {
    if (!chunk_.empty()) flush();
    return std::move(hashes_);
  }

 private:
  void append(std::span<const std::byte> bytes) {
    size_ += std::ssize(bytes);
    while (!bytes.empty()) {
      const auto part =
          bytes.first(std::min<std::size_t>(bytes.size(), kChunkBytes - chunk_.size()));
      chunk_.append_range(part);
      bytes = bytes.subspan(part.size());
      if (std::ssize(chunk_) == kChunkBytes) flush();
    }
  }

  void flush() {
    hashes_.push_back(XXH3_64bits(chunk_.data(), chunk_.size()));
    file_.write(chunk_);
    chunk_.clear();
  }

  OutputFile& file_;
  int64_t size_ = 0;
  std::vector<std::byte> chunk_;
  std::vector<std::uint64_t> hashes_;
};

class AttributeWriter final : public Attributes {
 public:
  explicit AttributeWriter(pbf_builder<NodeField>& node) : node_(node) {}

 private:
  void visit(std::string_view name, Reference value) override {
    pbf_builder<AttributeField> message(node_, NodeField::attribute);
    message.add_string(AttributeField::name, name.data(), name.size());
    std::vector<int64_t> integers;
    if (auto* const* real = std::get_if<double*>(&value)) {
      message.add_double(AttributeField::real, **real);
    }
    if (auto* const* text = std::get_if<std::string*>(&value)) {
      message.add_string(AttributeField::text, **text);
    }
    if (auto* const* integer = std::get_if<int64_t*>(&value)) integers = {**integer};
    if (auto* const* dims = std::get_if<Dims*>(&value)) {
      integers.assign((*dims)->begin(), (*dims)->end());
    }
    if (auto* const* expr = std::get_if<Expr*>(&value)) {
      for (const auto& [fn, dtype, args, payload] : (*expr)->code()) {
        integers.insert(integers.end(), {static_cast<int64_t>(fn), static_cast<int64_t>(dtype),
                                         args[0], args[1], args[2], payload});
      }
    }
    add_list(message, AttributeField::integers, integers);
  }

  pbf_builder<NodeField>& node_;
};

class GraphWriter {
 public:
  GraphWriter(const Graph& graph, DataWriter& data) : graph_(graph), data_(data) {}

  std::string write() {
    for (const Port& input : graph_.inputs()) {
      numbers_.emplace(input.node, count(numbers_));
      write_port(GraphField::input, input);
    }
    for (const Node& node : graph_.nodes()) {
      if (numbers_.emplace(&node, count(numbers_)).second) write_node(node);
    }
    for (const Port& output : graph_.outputs()) write_port(GraphField::output, output);
    return std::move(bytes_);
  }

 private:
  template <class Field>
  void write_tensor(pbf_builder<Field>& parent, Field field, const Tensor& given) {
    // A broadcast stays as small as it is, but a slice leaves the rest of its source behind.
    const auto [first, last] = given.layout().extent();
    const Tensor tensor = last - first > given.numel() ? given.contiguous() : given;
    const auto [low, high] = tensor.layout().extent();
    const int64_t size = size_of(tensor.dtype());
    const int64_t start = data_.add(
        {tensor.storage()->data() + low * size, static_cast<std::size_t>((high - low) * size)});
    pbf_builder<TensorField> message(parent, field);
    message.add_sint64(TensorField::dtype, static_cast<int64_t>(tensor.dtype()));
    add_list(message, TensorField::shape, tensor.shape());
    add_list(message, TensorField::strides, tensor.strides());
    message.add_sint64(TensorField::offset, start / size + tensor.layout().offset - low);
  }

  void write_port(GraphField field, const Port& port) {
    pbf_builder<PortField> message(message_, field);
    message.add_string(PortField::name, port.info.name);
    message.add_sint64(PortField::dtype, static_cast<int64_t>(port.info.dtype));
    message.add_sint64(PortField::ranked, port.info.shape ? 1 : 0);
    std::vector<int64_t> sizes;
    for (const Axis& axis : port.info.shape.value_or(std::vector<Axis>())) {
      sizes.push_back(axis.size);
      message.add_string(PortField::axis_name, axis.name);
    }
    add_list(message, PortField::axis_sizes, sizes);
    message.add_sint64(PortField::node, numbers_.at(port.node));
    if (port.fallback.defined()) write_tensor(message, PortField::fallback, port.fallback);
  }

  /// Writes the instructions that `elements` need and that are not yet written. Returns a pair for
  /// each element: 0 and a number, or 1 and the number of an instruction in the file.
  std::vector<int64_t> write_dims(std::span<const Dim> elements) {
    const auto code = graph_.dims().code();
    std::vector<int64_t> needed;
    const auto need = [&](Dim dim) {
      if (!dim.known() && dims_.emplace(dim.value(), -1).second) needed.push_back(dim.value());
    };
    std::ranges::for_each(elements, need);
    for (int i = 0; i < count(needed); ++i) std::ranges::for_each(code[needed[i]].args, need);
    std::ranges::sort(needed);
    const auto encode = [&](std::span<const Dim> dims) {
      std::vector<int64_t> pairs;
      for (const Dim dim : dims) {
        pairs.insert(pairs.end(),
                     {dim.known() ? 0 : 1, dim.known() ? dim.value() : dims_.at(dim.value())});
      }
      return pairs;
    };
    for (const int64_t id : needed) {
      pbf_builder<DimField> message(message_, GraphField::dim);
      message.add_sint64(DimField::op, static_cast<int64_t>(code[id].op));
      add_list(message, DimField::args, encode(code[id].args));
      dims_[id] = dims_written_++;
    }
    return encode(elements);
  }

  void write_node(const Node& node) {
    const bool computed = !node.op && !node.is_constant();
    const std::vector<int64_t> elements =
        computed ? write_dims(*node.fact.elements) : std::vector<int64_t>();
    pbf_builder<NodeField> message(message_, GraphField::node);
    message.add_string(NodeField::name, node.fact.name.data(), node.fact.name.size());
    if (node.is_constant()) write_tensor(message, NodeField::constant, node.fact.constant);
    if (computed) {
      pbf_builder<TensorField> tensor(message, NodeField::computed);
      tensor.add_sint64(TensorField::dtype, static_cast<int64_t>(node.dtype()));
      add_list(tensor, TensorField::shape, numbers_of(node.shape()));
      add_list(tensor, TensorField::elements, elements);
    }
    if (!node.op) return;
    // Looking it up refuses, before any file is replaced, what could not be read back.
    message.add_string(NodeField::op, std::string(operator_named(node.op.name()).name()));
    AttributeWriter attributes(message);
    node.op.visited(attributes);
    std::vector<int64_t> inputs;
    inputs.reserve(node.inputs.size());
    for (const Node* input : node.inputs) inputs.push_back(numbers_.at(input));
    add_list(message, NodeField::inputs, inputs);
    for (const Source& source : node.sources) {
      message.add_string(NodeField::source_type, source.type);
      message.add_string(NodeField::source_name, source.name);
    }
  }

  const Graph& graph_;
  DataWriter& data_;
  std::string bytes_;
  pbf_builder<GraphField> message_{bytes_};
  std::unordered_map<const Node*, int64_t> numbers_;
  std::unordered_map<int64_t, int64_t> dims_;
  int64_t dims_written_ = 0;
};

void write_metadata(pbf_builder<IndexField>& index, const ModelMetadata& metadata) {
  pbf_builder<MetadataField> message(index, IndexField::metadata);
  message.add_string(MetadataField::producer_name, metadata.producer_name);
  message.add_string(MetadataField::graph_name, metadata.graph_name);
  message.add_string(MetadataField::domain, metadata.domain);
  message.add_string(MetadataField::description, metadata.description);
  message.add_string(MetadataField::graph_description, metadata.graph_description);
  message.add_sint64(MetadataField::version, metadata.version);
  for (const auto& [key, value] : metadata.properties) {
    pbf_builder<PropertyField> property(message, MetadataField::property);
    property.add_string(PropertyField::key, key);
    property.add_string(PropertyField::value, value);
  }
}

void write_settings(pbf_builder<IndexField>& index, const Settings& settings) {
  index.add_sint64(IndexField::precision, static_cast<int64_t>(settings.precision));
  for (const auto& [key, sizes] : settings.buckets) {
    pbf_builder<BucketField> bucket(index, IndexField::bucket);
    bucket.add_string(BucketField::key, key);
    add_list(bucket, BucketField::sizes, sizes);
  }
  for (const std::string& name : settings.disabled) index.add_string(IndexField::disabled, name);
  for (const std::string& note : settings.notes) index.add_string(IndexField::note, note);
  write_metadata(index, settings.metadata);
}

}  // namespace

void write(OutputFile& file, std::span<const Graph* const> graphs, const Settings& settings) {
  Header header{kMagic, kVersion};
  file.write(std::as_bytes(std::span(&header, 1)));

  DataWriter data(file);
  std::string bytes;
  pbf_builder<IndexField> index(bytes);
  for (const Graph* graph : graphs) {
    index.add_message(IndexField::graph, GraphWriter(*graph, data).write());
  }
  const std::vector<std::uint64_t> hashes = data.finish();
  add_list(index, IndexField::chunk_hashes, hashes);
  write_settings(index, settings);
  file.write(bytes);

  header.data_bytes = data.size();
  header.index_bytes = std::ssize(bytes);
  header.index_hash = XXH3_64bits(bytes.data(), bytes.size());
  header.header_hash = XXH3_64bits(&header, offsetof(Header, header_hash));
  file.rewind();
  file.write(std::as_bytes(std::span(&header, 1)));
  file.commit();
}

}  // namespace tilecast::tcm

// The header of a .tcm file and the field numbers of its messages.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <protozero/types.hpp>

namespace tilecast::tcm {

static_assert(std::endian::native == std::endian::little);

/// The high first byte and the line ends show damage by a transfer in text mode.
inline constexpr std::array<char, 8> kMagic{'\x89', 'T', 'C', 'M', '\r', '\n', '\x1a', '\n'};

struct Header {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t zero;
  std::int64_t data_bytes;   ///< The data follows the header.
  std::int64_t index_bytes;  ///< The index follows the data, and ends the file.
  std::uint64_t index_hash;
  std::array<std::uint64_t, 2> zeros;
  std::uint64_t header_hash;  ///< Of the bytes before it.
};
static_assert(sizeof(Header) == 64);

/// The data is hashed in chunks, so that threads can verify each while it is in their cache.
inline constexpr std::int64_t kChunkBytes = 256 << 10;

// NOLINTBEGIN(performance-enum-size): protozero's tags have this type.
using Tag = protozero::pbf_tag_type;
enum class IndexField : Tag {
  graph = 1,
  chunk_hashes,
  precision,
  bucket,
  disabled,
  note,
  metadata
};
enum class MetadataField : Tag {
  producer_name = 1,
  graph_name,
  domain,
  description,
  graph_description,
  version,
  property
};
enum class PropertyField : Tag { key = 1, value };
enum class BucketField : Tag { key = 1, sizes };
enum class GraphField : Tag { input = 1, dim, node, output };
enum class PortField : Tag { name = 1, dtype, ranked, axis_sizes, axis_name, node, fallback };
enum class DimField : Tag { op = 1, args };
enum class NodeField : Tag {
  name = 1,
  constant,
  computed,
  op,
  attribute,
  inputs,
  source_type,
  source_name
};
enum class TensorField : Tag { dtype = 1, shape, strides, offset, elements };
enum class AttributeField : Tag { name = 1, integers, real, text };
// NOLINTEND(performance-enum-size)

}  // namespace tilecast::tcm

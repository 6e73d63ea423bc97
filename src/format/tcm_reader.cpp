// Reading and verifying .tcm files.
#include <xxhash.h>

#include <cstring>

#include "base/text.h"
#include "base/threads.h"
#include "format/graph_reader.h"
#include "format/message.h"
#include "format/tcm.h"
#include "format/tcm_schema.h"
#include "tensor/storage.h"

namespace tilecast::tcm {
namespace {

constexpr int64_t kHeaderBytes = sizeof(Header);

bool has_magic(const InputFile& file) {
  return file.bytes().starts_with({kMagic.data(), kMagic.size()});
}

Header read_header(const InputFile& file) {
  check(has_magic(file) || std::string_view(kMagic.data(), kMagic.size()).starts_with(file.bytes()),
        "it is not a .tcm file, or its first bytes were altered");
  check(file.size() >= kHeaderBytes,
        "it is truncated: it has {} bytes, and the header alone takes {}", file.size(),
        kHeaderBytes);
  Header header;
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  check_supported(
      header.version <= kVersion,
      "it has format version {}, but this tilecast reads up to version {}; a newer one is needed",
      header.version, kVersion);
  check(header.header_hash == XXH3_64bits(&header, offsetof(Header, header_hash)) &&
            header.data_bytes >= 0 && header.index_bytes >= 0,
        "it was altered: the header's checksum does not match");
  const auto expected =
      static_cast<std::uint64_t>(header.data_bytes) + header.index_bytes + kHeaderBytes;
  check(header.data_bytes <= file.size() && std::cmp_less_equal(expected, file.size()),
        "it is truncated: it has {} bytes of {}", file.size(), expected);
  check(std::cmp_equal(expected, file.size()),
        "it was altered: it has {} bytes, but was written with {}", file.size(), expected);
  return header;
}

std::shared_ptr<Storage> read_data(const std::shared_ptr<const InputFile>& file, int64_t bytes,
                                   const std::vector<int64_t>& hashes, int threads, bool maps) {
  check(std::ssize(hashes) == ceil_div(bytes, kChunkBytes), "it has {} checksums for {} bytes",
        hashes.size(), bytes);
  auto* mapped =
      reinterpret_cast<std::byte*>(const_cast<char*>(file->bytes().data())) + kHeaderBytes;
  const Block data = maps ? Block(file, mapped) : allocate_unpooled(bytes);
  parallel_for(threads, std::ssize(hashes), [&](int64_t chunk, int /*worker*/) {
    const Range range = block_part(bytes, kChunkBytes, chunk);
    const std::span<std::byte> part(data.get() + range.begin, range.size());
    if (!maps) file->read(kHeaderBytes + range.begin, part);
    check(XXH3_64bits(part.data(), part.size()) == static_cast<std::uint64_t>(hashes[chunk]),
          "it was altered: the checksum of bytes {} to {} does not match",
          kHeaderBytes + range.begin, kHeaderBytes + range.end);
  });
  return std::make_shared<Storage>(data, bytes, false);
}

ModelMetadata read_metadata(const Message<MetadataField>& message) {
  const auto text = [&](MetadataField field) { return std::string(message.one(field)); };
  ModelMetadata metadata{text(MetadataField::producer_name),
                         text(MetadataField::graph_name),
                         text(MetadataField::domain),
                         text(MetadataField::description),
                         text(MetadataField::graph_description),
                         message.integer(MetadataField::version)};
  for (const std::string_view bytes : message.all(MetadataField::property)) {
    const Message<PropertyField> property(bytes);
    metadata.properties.emplace(property.one(PropertyField::key),
                                property.one(PropertyField::value));
  }
  return metadata;
}

Settings read_settings(const Message<IndexField>& index) {
  Settings settings{index.integer(IndexField::precision) == 0 ? Precision::exact : Precision::fast};
  for (const std::string_view bytes : index.all(IndexField::bucket)) {
    const Message<BucketField> bucket(bytes);
    settings.buckets[std::string(bucket.one(BucketField::key))] =
        bucket.integers(BucketField::sizes);
  }
  for (const std::string_view name : index.all(IndexField::disabled)) {
    settings.disabled.emplace_back(name);
  }
  for (const std::string_view note : index.all(IndexField::note)) settings.notes.emplace_back(note);
  settings.metadata = read_metadata(Message<MetadataField>(index.one(IndexField::metadata)));
  return settings;
}

Contents read_contents(const std::shared_ptr<const InputFile>& file, int threads, bool maps) {
  const Header header = read_header(*file);
  std::string bytes(header.index_bytes, '\0');
  file->read(kHeaderBytes + header.data_bytes, std::as_writable_bytes(std::span(bytes)));
  check(XXH3_64bits(bytes.data(), bytes.size()) == header.index_hash,
        "it was altered: the index's checksum does not match");

  const Message<IndexField> index(bytes);
  const auto data =
      read_data(file, header.data_bytes, index.integers(IndexField::chunk_hashes), threads, maps);
  Contents contents{.settings = read_settings(index)};
  for (const std::string_view graph : index.all(IndexField::graph)) {
    contents.graphs.push_back(read_graph(graph, data, threads));
  }
  check(!contents.graphs.empty(), "it holds no graph");
  return contents;
}

}  // namespace

bool is_tcm(const InputFile& file) { return has_magic(file) || file.path().extension() == ".tcm"; }

Contents read(const std::shared_ptr<const InputFile>& file, int threads, bool maps) {
  check_has_content(*file, "a .tcm model");
  try {
    return read_contents(file, threads, maps);
  } catch (const Error& error) {
    throw error.within(in_quotes(file->path().string()));
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "\"{}\": its index is malformed", file->path().string());
  }
}

}  // namespace tilecast::tcm

// The fuzzer of the .tcm reader. Its variants have right checksums, as a forger's would.
#include <xxhash.h>

#include <cstring>
#include <protozero/pbf_builder.hpp>

#include "base/integers.h"
#include "exercise.h"
#include "format/tcm_schema.h"
#include "mutator.h"

namespace tilecast::fuzz {
namespace {

using tcm::Header;

struct Parts {
  std::string data, index;
};

std::string hashes_of(std::string_view data) {
  std::vector<int64_t> hashes;
  for (std::size_t at = 0; at < data.size(); at += tcm::kChunkBytes) {
    const std::string_view chunk = data.substr(at, tcm::kChunkBytes);
    hashes.push_back(static_cast<int64_t>(XXH3_64bits(chunk.data(), chunk.size())));
  }
  std::string field;
  protozero::pbf_builder<tcm::IndexField>(field).add_packed_sint64(tcm::IndexField::chunk_hashes,
                                                                   hashes.begin(), hashes.end());
  return field;
}

/// The index comes without the hashes of the data.
Parts split(std::string_view file) {
  if (file.size() < sizeof(Header)) return {};
  Header header{};
  std::memcpy(&header, file.data(), sizeof header);
  const std::string_view data = file.substr(sizeof header, header.data_bytes);
  std::string index(file.substr(sizeof header + data.size()));
  const std::string hashes = hashes_of(data);
  if (const std::size_t at = index.find(hashes); at != std::string::npos)
    index.erase(at, hashes.size());
  return {std::string(data), index};
}

std::string sealed(const Parts& parts) {
  const std::string index = hashes_of(parts.data) + parts.index;
  Header header{tcm::kMagic,
                1,
                0,
                std::ssize(parts.data),
                std::ssize(index),
                XXH3_64bits(index.data(), index.size())};
  header.header_hash = XXH3_64bits(&header, offsetof(Header, header_hash));
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + parts.data + index;
}

}  // namespace

std::string mutate_file(std::string_view file, std::string_view donor, unsigned seed) {
  if (seed % 64 == 0) return mutate_bytes(file, file.size() + 16);
  Parts parts = split(file);
  if (seed % 8 == 1 && !parts.data.empty()) {
    // Sizes, axes and indices are short, and lie at the start of a cache line.
    const std::size_t at = seed / 8 % ceil_div(std::ssize(parts.data), 64) * 64;
    const std::string_view old = std::string_view(parts.data).substr(at, 32);
    const std::string changed = mutate_bytes(old, old.size());
    parts.data.replace(at, changed.size(), changed);
  } else {
    parts.index = mutate_message(parts.index, split(donor).index, Coding::zigzag, seed);
  }
  return sealed(parts);
}

}  // namespace tilecast::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tilecast::fuzz::exercise(std::as_bytes(std::span(data, size)), {});
  return 0;
}

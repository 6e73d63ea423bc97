// Mutating a protocol buffer field by field, without its schema, so that it stays well formed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tilecast::fuzz {

/// Whether integers are zigzag-coded.
enum class Coding : std::uint8_t { plain, zigzag };

/// `message` with a few changes, and perhaps with fields of `donor`.
std::string mutate_message(std::string_view message, std::string_view donor, Coding coding,
                           unsigned seed);

/// `bytes` after one of libFuzzer's own mutations, with at most `most` bytes.
std::string mutate_bytes(std::string_view bytes, std::size_t most);

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// What a format's fuzzer defines: a variant of `file`, and perhaps with parts of `donor`.
std::string mutate_file(std::string_view file, std::string_view donor, unsigned seed);

}  // namespace tilecast::fuzz

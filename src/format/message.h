// A protocol buffer message whose fields can be asked for by number.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/integers.h"

namespace tilecast::tcm {

/// Integers are zigzag-coded, and lists of them packed. A missing field reads as 0 or as empty.
template <class Field>
class Message {
 public:
  explicit Message(std::string_view bytes) : bytes_(bytes) {}

  int64_t integer(Field field) const {
    protozero::pbf_reader reader = start();
    return reader.next(tag(field), Wire::varint) ? reader.get_sint64() : 0;
  }

  double real(Field field) const {
    protozero::pbf_reader reader = start();
    return reader.next(tag(field), Wire::fixed64) ? reader.get_double() : 0;
  }

  std::vector<int64_t> integers(Field field) const {
    protozero::pbf_reader reader = start();
    if (!reader.next(tag(field), Wire::length_delimited)) return {};
    const auto packed = reader.get_packed_sint64();
    return {packed.begin(), packed.end()};
  }

  /// Every text or message with that number.
  std::vector<std::string_view> all(Field field) const {
    std::vector<std::string_view> found;
    for (protozero::pbf_reader reader = start(); reader.next(tag(field), Wire::length_delimited);) {
      const protozero::data_view view = reader.get_view();
      found.emplace_back(view.data(), view.size());
    }
    return found;
  }

  std::string_view one(Field field) const {
    const std::vector<std::string_view> found = all(field);
    return found.empty() ? std::string_view() : found.front();
  }

 private:
  using Wire = protozero::pbf_wire_type;

  static protozero::pbf_tag_type tag(Field field) {
    return static_cast<protozero::pbf_tag_type>(field);
  }
  protozero::pbf_reader start() const { return {bytes_.data(), bytes_.size()}; }

  std::string_view bytes_;
};

}  // namespace tilecast::tcm

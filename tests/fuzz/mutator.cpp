// Mutating a protocol buffer field by field, without its schema, so that it stays well formed.
#include "mutator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <protozero/buffer_string.hpp>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>
#include <random>
#include <utility>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace tilecast::fuzz {
namespace {

using std::int64_t;
using std::uint64_t;
using Wire = protozero::pbf_wire_type;

struct Field {
  std::uint32_t tag = 0;
  Wire wire = Wire::length_delimited;
  uint64_t path = 0;  ///< A hash of the tags that lead to it, which stands for its type.
  uint64_t number = 0;
  std::string bytes;
  std::vector<Field> fields;  ///< In place of `bytes`, where those read as a message.
};

/// Reads a varint off the front of `rest`.
std::optional<uint64_t> take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

bool is_name(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char letter) { return ' ' <= letter && letter <= '~'; });
}

/// Empty unless `rest` is a message. Most attempts fail, which protozero would report by throwing.
std::vector<Field> parse(std::string_view rest, uint64_t path = 0, int depth = 0) {
  constexpr int kDeepest = 24;
  constexpr uint64_t kLastTag = 32;
  std::vector<Field> fields;
  while (!rest.empty()) {
    const uint64_t key = take_varint(rest).value_or(0);
    if (key >> 3 == 0 || key >> 3 > kLastTag) return {};
    Field& field =
        fields.emplace_back(key >> 3, static_cast<Wire>(key & 7), path * 37 + (key >> 3));
    std::optional<uint64_t> size;
    if (field.wire == Wire::varint || field.wire == Wire::length_delimited)
      size = take_varint(rest);
    if (field.wire == Wire::fixed32 || field.wire == Wire::fixed64)
      size = field.wire == Wire::fixed32 ? 4 : 8;
    if (size && field.wire == Wire::varint) field.number = std::exchange(*size, 0);
    if (!size || *size > rest.size()) return {};
    const std::string_view bytes = rest.substr(0, *size);
    rest.remove_prefix(*size);
    if (field.wire == Wire::length_delimited && depth < kDeepest && !is_name(bytes)) {
      field.fields = parse(bytes, field.path, depth + 1);
    }
    if (field.fields.empty()) field.bytes = bytes;
  }
  return fields;
}

std::string serialize(const std::vector<Field>& fields) {
  std::string text;
  for (const Field& field : fields) {
    protozero::add_varint_to_buffer(&text, field.tag << 3 | static_cast<std::uint32_t>(field.wire));
    const std::string bytes = field.fields.empty() ? field.bytes : serialize(field.fields);
    if (field.wire == Wire::varint) protozero::add_varint_to_buffer(&text, field.number);
    if (field.wire == Wire::length_delimited) protozero::add_varint_to_buffer(&text, bytes.size());
    text += bytes;
  }
  return text;
}

struct Place {
  std::vector<Field>* list;
  std::size_t index;

  Field& field() const { return (*list)[index]; }
};

void list_places(std::vector<Field>& fields, std::vector<Place>& places) {
  for (std::size_t i = 0; i < fields.size(); ++i) {
    places.push_back({&fields, i});
    list_places(fields[i].fields, places);
  }
}

class Mutator {
 public:
  Mutator(Coding coding, unsigned seed) : coding_(coding), random_(seed) {}

  std::size_t below(std::size_t bound) { return random_() % bound; }

  void mutate(std::vector<Field>& message, std::vector<Field>& donor) {
    std::vector<Place> places;
    list_places(message, places);
    if (places.empty()) return;
    // A changed name is nearly always refused at once.
    Place place = pick(places);
    for (int tries = 0; tries < 3 && place.field().wire == Wire::length_delimited &&
                        place.field().fields.empty() && is_name(place.field().bytes);
         ++tries)
      place = pick(places);
    const auto at = place.list->begin() + static_cast<int64_t>(place.index);
    const std::size_t choice = below(10);
    if (choice == 0) {
      place.list->erase(at);
    } else if (choice == 1) {
      place.list->insert(at, relative(place.field(), donor.empty() ? message : donor));
    } else if (choice == 2 || !donor.empty() || !place.field().fields.empty() ||
               (is_name(place.field().bytes) && place.field().wire == Wire::length_delimited &&
                choice < 8)) {
      place.field() = relative(place.field(), donor.empty() ? message : donor);
    } else {
      change(place.field());
    }
  }

 private:
  template <class List>
  typename List::value_type pick(const List& list) {
    return list[below(list.size())];
  }

  /// A copy of some field of `message` that has the same type.
  Field relative(const Field& field, std::vector<Field>& message) {
    std::vector<Place> places;
    list_places(message, places);
    std::erase_if(places, [&](const Place& other) { return other.field().path != field.path; });
    return places.empty() ? field : pick(places).field();
  }

  int64_t near(int64_t old) {
    const auto step = static_cast<int64_t>(below(5)) - 2;
    const auto wrapped = [&](uint64_t base) {
      return static_cast<int64_t>(base + static_cast<uint64_t>(step));
    };
    switch (below(8)) {
      case 0:
      case 1: return wrapped(old);
      case 2:
      case 3: return step;
      case 4: return static_cast<int64_t>(below(40));
      case 5: return wrapped(uint64_t{1} << below(64));
      case 6: return wrapped(0 - (uint64_t{1} << below(64)));
      default: return wrapped(uint64_t{1} << pick(std::array{15, 31, 32, 62, 63, 63}));
    }
  }

  uint64_t near_varint(uint64_t old) {
    return coding_ == Coding::plain
               ? near(static_cast<int64_t>(old))
               : protozero::encode_zigzag64(near(protozero::decode_zigzag64(old)));
  }

  void change_list(std::string& bytes) {
    std::vector<uint64_t> values;
    for (std::string_view rest = bytes; !rest.empty();)
      values.push_back(take_varint(rest).value_or(0));
    if (values.empty() || below(8) == 0) values.push_back(values.empty() ? 0 : pick(values));
    const std::size_t at = below(values.size());
    values[at] = near_varint(values[at]);
    if (below(10) == 0) values.erase(values.begin() + static_cast<int64_t>(at));
    bytes.clear();
    for (const uint64_t value : values) protozero::add_varint_to_buffer(&bytes, value);
  }

  template <class T>
  void change_element(std::string& bytes) {
    using Limits = std::numeric_limits<T>;
    char* at = bytes.data() + below(bytes.size() / sizeof(T)) * sizeof(T);
    T value{};
    std::memcpy(&value, at, sizeof value);
    if constexpr (Limits::is_integer) {
      value = static_cast<T>(near(value));
    } else {
      value = pick(std::array<T, 8>{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(),
                                    Limits::max(), Limits::denorm_min(),
                                    1 / static_cast<T>(near(3)), static_cast<T>(near(0)), -value});
    }
    std::memcpy(at, &value, sizeof value);
  }

  void change(Field& field) {
    std::string& bytes = field.bytes;
    const bool fixed = field.wire != Wire::length_delimited;
    const bool raw =
        !bytes.empty() && bytes.size() % 4 == 0 && coding_ == Coding::plain && below(8) > 0;
    if (field.wire == Wire::varint) {
      field.number = near_varint(field.number);
    } else if (field.wire == Wire::fixed64) {
      change_element<double>(bytes);
    } else if (raw && bytes.size() % 8 == 0 && below(3) > 0) {
      change_element<int64_t>(bytes);
    } else if (fixed || raw) {
      fixed || below(2) == 0 ? change_element<float>(bytes) : change_element<std::int32_t>(bytes);
    } else if (below(4) > 0) {
      change_list(bytes);
    } else {
      bytes = mutate_bytes(bytes, bytes.size() + 8);
    }
  }

  Coding coding_;
  std::mt19937 random_;
};

std::size_t deliver(const std::string& file, std::uint8_t* out, std::size_t most) {
  return file.copy(reinterpret_cast<char*>(out), most);
}

}  // namespace

std::string mutate_message(std::string_view message, std::string_view donor, Coding coding,
                           unsigned seed) {
  Mutator mutator(coding, seed);
  std::vector<Field> fields = parse(message);
  if (fields.empty() || mutator.below(20) == 0) return mutate_bytes(message, message.size() + 16);
  std::vector<Field> others = parse(donor);
  do {
    mutator.mutate(fields, others);
  } while (mutator.below(3) == 0);
  return serialize(fields);
}

std::string mutate_bytes(std::string_view bytes, std::size_t most) {
  std::string room(bytes.substr(0, most));
  const std::size_t size = room.size();
  room.resize(most);
  room.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(room.data()), size, most));
  return room;
}

}  // namespace tilecast::fuzz

extern "C" __attribute__((visibility("default"))) std::size_t LLVMFuzzerCustomMutator(
    std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  using namespace tilecast::fuzz;
  return deliver(mutate_file(as_text(data, size), {}, seed), data, most);
}

extern "C" __attribute__((visibility("default"))) std::size_t LLVMFuzzerCustomCrossOver(
    const std::uint8_t* data, std::size_t size, const std::uint8_t* donor, std::size_t donor_size,
    std::uint8_t* out, std::size_t most, unsigned seed) {
  using namespace tilecast::fuzz;
  // Most parts of another model fit nowhere, so this is rarer than libFuzzer would have it.
  const std::string_view other = seed % 3 == 0 ? as_text(donor, donor_size) : std::string_view();
  return deliver(mutate_file(as_text(data, size), other, seed), out, most);
}

// An ONNX file: its parsed structure, and its tensors wherever they are stored.
#include "onnx/model_file.h"

#include <array>
#include <cctype>
#include <charconv>
#include <protozero/exception.hpp>

#include "base/check.h"
#include "tensor/storage.h"
#include "tensor/values.h"

namespace tilecast::onnx {
namespace {

namespace fs = std::filesystem;

// By TensorProto.DataType.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
     "int32",          "int64",      "string",         "bool",       "float16",   "float64",
     "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
     "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
     "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"});

[[noreturn]] void not_a_model(const InputFile& file) {
  constexpr std::size_t kShown = 16;
  std::string start;
  for (const unsigned char byte : file.bytes().substr(0, kShown)) {
    start += std::isprint(byte) != 0 ? std::string(1, static_cast<char>(byte))
                                     : fmt::format("\\x{:02x}", byte);
  }
  const bool zip = file.bytes().starts_with("PK\3\4");
  fail(ErrorKind::value, "\"{}\" is not an ONNX model: its {} bytes start with \"{}\"{}",
       file.path().string(), file.size(), start,
       zip ? ", like a ZIP archive or a PyTorch checkpoint, which must be exported to ONNX first"
           : "");
}

ModelProto parse(const InputFile& file) {
  check_has_content(file, "an ONNX model");
  // Writers put the fields in order, so a model starts with the tag of its IR version.
  const bool starts_like_one = file.bytes().front() == '\x08';
  try {
    ModelProto model = parse_model(file.bytes());
    if (model.graph && model.ir_version > 0 && !model.opsets.empty()) return model;
    if (!starts_like_one) not_a_model(file);
    fail(ErrorKind::value,
         "\"{}\" is truncated or incomplete: its {} bytes hold no {}, which an ONNX model has",
         file.path().string(), file.size(), model.graph ? "opset import" : "graph");
  } catch (const protozero::end_of_buffer_exception&) {
    if (!starts_like_one) not_a_model(file);
    fail(ErrorKind::value,
         "\"{}\" is truncated: it ends after {} bytes, in the middle of an ONNX model",
         file.path().string(), file.size());
  } catch (const protozero::exception&) {
    not_a_model(file);
  }
}

Tensor read_bytes(const InputFile& file, int64_t offset, const Layout& layout, DType dtype) {
  Tensor tensor = empty_in(layout.shape, dtype, allocate_unpooled);
  file.read(offset, bytes_of(tensor));
  return tensor;
}

Tensor read_listed(const TensorProto& proto, const Dims& shape, DType dtype) {
  if (dtype == DType::float32 || dtype == DType::float64) {
    return from_doubles(listed_reals(proto), shape, dtype);
  }
  // A 16-bit float is listed as its bits.
  const Tensor bits =
      from_integers(listed_integers(proto), shape, is_floating(dtype) ? DType::uint16 : dtype);
  return {bits.storage(), dtype, bits.layout()};
}

Tensor unpack_codes(const Tensor& bytes, const Dims& shape, int bits, bool is_signed) {
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  const Tensor codes = empty_in(shape, DType::int8, allocate_unpooled);
  const int64_t size = codes.numel();
  const auto* from = bytes.data<std::uint8_t>();
  auto* to = codes.mutable_data<std::int8_t>();
  for (int64_t i = 0; i < size; ++i) {
    const int code = (from[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
    to[i] = static_cast<std::int8_t>((code ^ sign) - sign);
  }
  return codes;
}

int64_t external_number(const TensorProto& tensor, std::string_view key, int64_t usual) {
  const auto found = tensor.external_data.find(key);
  if (found == tensor.external_data.end()) return usual;
  const std::string_view text = found->second;
  int64_t value = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  check(end == text.end() && value >= 0, "its external {} is \"{}\"; expected a number", key, text);
  return value;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// The data lies beside the model, or beside what the model links to. Links may lead to either
/// folder, as they do in the Hugging Face cache, but nowhere else: a model must not be able to read
/// the user's other files.
fs::path locate_external(const fs::path& model, std::string_view location) {
  std::error_code ignored;  // A path that cannot be resolved is empty, and so within no folder.
  const fs::path folder = fs::weakly_canonical(fs::absolute(model).parent_path(), ignored);
  const fs::path real_folder = fs::weakly_canonical(model, ignored).parent_path();
  const bool beside_target =
      !fs::exists(folder / location, ignored) && fs::exists(real_folder / location, ignored);
  const fs::path path = (beside_target ? real_folder : folder) / location;
  const fs::path target = fs::weakly_canonical(path, ignored);
  check(!location.contains('\0') && fs::path(location).is_relative() &&
            (is_within(target, folder) || is_within(target, real_folder)),
        "its external data \"{}\" lies outside the model's folder \"{}\"", location,
        folder.string());
  return path;
}

}  // namespace

std::string type_name(int64_t data_type) {
  if (0 <= data_type && data_type < count(kTypeNames)) return std::string(kTypeNames[data_type]);
  return fmt::format("data type {}", data_type);
}

DType dtype_of(int64_t data_type) {
  const std::string name = type_name(data_type);
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  check_supported(found != kDTypes.end(), "{} is not supported", name);
  return found->dtype;
}

ModelFile::ModelFile(const InputFile& file)
    : file_(file), model_(parse(file)), graph_(std::move(model_.graph).value_or(GraphProto())) {}

Tensor ModelFile::shared(const TensorProto& tensor, FunctionRef<Tensor()> make) {
  constexpr std::size_t kTiny = 256;
  if (!tensor.external && tensor.message.size() < kTiny) return make();
  Shared& entry = shared_[tensor.message.data()];
  if (std::shared_ptr<Storage> storage = entry.storage.lock())
    return {std::move(storage), entry.dtype, entry.layout};
  Tensor made = make();
  entry = {made.storage(), made.dtype(), made.layout()};
  return made;
}

Tensor ModelFile::read(const TensorProto& tensor) {
  dtype_of(tensor.data_type);
  return shared(tensor, [&] { return read_anew(tensor); });
}

Tensor ModelFile::read_anew(const TensorProto& tensor) {
  try {
    const DType dtype = dtype_of(tensor.data_type);
    const Layout layout = Layout::dense({tensor.dims.begin(), tensor.dims.end()});
    if (tensor.external) return read_external(tensor, layout, dtype);
    if (!tensor.raw_data) return read_listed(tensor, layout.shape, dtype);
    const int64_t bytes = layout.numel() * size_of(dtype);
    check(std::ssize(*tensor.raw_data) == bytes,
          "it has {} bytes of data, but {} of shape {} takes {}", tensor.raw_data->size(), dtype,
          layout.shape, bytes);
    return read_bytes(file_, tensor.raw_data->data() - file_.bytes().data(), layout, dtype);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unsupported) throw;
    throw error.within(fmt::format("tensor \"{}\"", tensor.name));
  }
}

Tensor ModelFile::read_codes(const TensorProto& tensor) {
  const std::string type = type_name(tensor.data_type);
  if (!type.ends_with("int4") && !type.ends_with("int2")) return {};
  return shared(tensor, [&] {
    const int bits = type.back() - '0';
    const Layout layout = Layout::dense({tensor.dims.begin(), tensor.dims.end()});
    TensorProto packed = tensor;
    packed.data_type = std::ranges::find(kTypeNames, "uint8") - kTypeNames.begin();
    packed.dims = {ceil_div(layout.numel(), 8 / bits)};
    return unpack_codes(read_anew(packed), layout.shape, bits, type.front() != 'u');
  });
}

const InputFile& ModelFile::external_file(std::string_view location) {
  check(!file_.in_memory(),
        "its data is in the file \"{}\"; load the model from its path, so that this can be found",
        location);
  if (!external_ || external_location_ != location) {
    const fs::path path = locate_external(file_.path(), location);
    try {
      external_ = std::make_unique<InputFile>(path);
    } catch (const Error& error) {
      throw error.within("external data must lie beside the model");
    }
    external_location_ = location;
  }
  return *external_;
}

Tensor ModelFile::read_external(const TensorProto& tensor, const Layout& layout, DType dtype) {
  const auto location = tensor.external_data.find("location");
  check(location != tensor.external_data.end(), "its external data has no location");
  const int64_t bytes = layout.numel() * size_of(dtype);
  if (bytes == 0) return empty(layout.shape, dtype);
  const int64_t offset = external_number(tensor, "offset", 0);
  const int64_t length = external_number(tensor, "length", bytes);
  check(length == bytes, "its external data has {} bytes, but {} of shape {} takes {}", length,
        dtype, layout.shape, bytes);
  const InputFile& file = external_file(location->second);
  check_has_content(file, "the model's external data");
  check(offset <= file.size() - bytes,
        "its external data \"{}\" is truncated: the file has {} bytes, but {} are expected from "
        "offset {} on",
        file.path().string(), file.size(), bytes, offset);
  return read_bytes(file, offset, layout, dtype);
}

}  // namespace tilecast::onnx

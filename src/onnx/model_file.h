// An ONNX file: its parsed structure, and its tensors wherever they are stored.
#pragma once

#include <tilecast/tensor.h>

#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "base/file.h"
#include "base/function_ref.h"
#include "onnx/proto.h"

namespace tilecast::onnx {

/// The name of a TensorProto.DataType.
std::string type_name(int64_t data_type);
/// Throws for the types that tilecast lacks.
DType dtype_of(int64_t data_type);

class ModelFile {
 public:
  /// Throws, saying what the file is instead, unless it is an ONNX model. `file` must outlive this.
  explicit ModelFile(const InputFile& file);

  const ModelProto& model() const { return model_; }
  const GraphProto& graph() const { return graph_; }

  /// A copy in memory. A body or a function that is expanded many times gets the same one.
  Tensor read(const TensorProto& tensor);
  /// Integers of 2 or 4 bits as int8. It is undefined for any other type.
  Tensor read_codes(const TensorProto& tensor);

 private:
  Tensor shared(const TensorProto& tensor, FunctionRef<Tensor()> make);
  Tensor read_anew(const TensorProto& tensor);
  const InputFile& external_file(std::string_view location);
  Tensor read_external(const TensorProto& tensor, const Layout& layout, DType dtype);

  const InputFile& file_;
  ModelProto model_;
  GraphProto graph_;
  std::unique_ptr<InputFile> external_;  // The last one read: there may be a file for each tensor.
  std::string external_location_;
  struct Shared {
    std::weak_ptr<Storage> storage;  // Weak, since rewrites free the weights that they replace.
    DType dtype;
    Layout layout;
  };
  std::unordered_map<const char*, Shared> shared_;  // By where their messages lie.
};

}  // namespace tilecast::onnx

#pragma once

#include <filesystem>
#include <map>

#include "base/array.h"
#include "formats/onnx/model.h"

namespace turnout::onnx {

/// The element type for a value of TensorProto.DataType.
DType to_dtype(int64_t element_type);

/// Turns a model's tensors into arrays, without a copy where a file holds the elements as they are.
class TensorLoader {
 public:
  /// `file` is the model that the tensors point into. External data lies in or below `folder`.
  TensorLoader(Bytes file, std::filesystem::path folder)
      : file_(std::move(file)), folder_(std::move(folder)) {}

  Array load(const TensorProto& tensor);

 private:
  Bytes embedded(const TensorProto& tensor, DType dtype) const;
  Bytes external(const TensorProto& tensor, DType dtype);

  Bytes file_;
  std::filesystem::path folder_;
  std::map<std::string_view, Bytes> external_files_;
};

}  // namespace turnout::onnx

// The types that an ONNX model declares, which need not be types of Turnout's.
#pragma once

#include <string>

#include "formats/onnx/model.h"

namespace turnout::tools {

struct DeclaredElement {
  std::string name;
  int bits = 0;  // 0 where that is not fixed or not known
};

/// For a value of TensorProto.DataType.
DeclaredElement declared_element(int64_t number);

std::string type_text(const onnx::TensorProto& tensor);
std::string type_text(const onnx::ValueInfoProto& value);

}  // namespace turnout::tools

#pragma once

#include "formats/onnx/model.h"

namespace turnout::onnx {

/// Fails if the model uses an opset that is not known, or operators without a converter. One
/// message names all of those operators.
void expect_supported_operators(const ModelProto& model);

}  // namespace turnout::onnx

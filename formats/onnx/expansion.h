#pragma once

#include "formats/onnx/model.h"

namespace turnout::onnx {

/// How many operators the model has once its functions are inlined. It takes no longer than reading
/// the file, and throws past the limits on their number and their nesting.
int64_t count_operators(const ModelProto& model);

}  // namespace turnout::onnx

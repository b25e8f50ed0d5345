#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

/// With the attributes of AveragePool. The channels are on the second axis.
Tensor window_means(const Tensor& x, Call& call);

}  // namespace turnout::onnx

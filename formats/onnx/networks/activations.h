#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

Tensor leaky_relu_of(const Tensor& x, const Tensor& slope);
Tensor thresholded_relu_of(const Tensor& x, double threshold);
Tensor hard_sigmoid_of(const Tensor& x, double alpha, double beta);
Tensor swish_of(const Tensor& x, double alpha);

}  // namespace turnout::onnx

#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

Tensor leaky_relu_of(const Tensor& x, const Tensor& slope);
Tensor thresholded_relu_of(const Tensor& x, double threshold);
Tensor hard_sigmoid_of(const Tensor& x, double alpha, double beta);
Tensor swish_of(const Tensor& x, double alpha);

using Activation = std::function<Tensor(const Tensor&)>;
/// Gives an activation's first or second parameter, and is told its usual value.
using ActivationParameter = std::function<double(std::size_t index, double usual)>;
/// For an operator that names its activation in an attribute, in any case.
Activation activation_named(std::string_view name, const ActivationParameter& parameter);

}  // namespace turnout::onnx

#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

Term leaky_relu_of(const Term& x, const Term& slope);
Term thresholded_relu_of(const Term& x, double threshold);
Term hard_sigmoid_of(const Term& x, double alpha, double beta);
Term elu_of(const Term& x, double alpha);
Term softplus_of(const Term& x);
Term softsign_of(const Term& x);
Term swish_of(const Term& x, double alpha);

}  // namespace turnout::onnx

#pragma once

#include "formats/onnx/networks/term.h"

namespace turnout::onnx {

Term leaky_relu_of(const Term& x, const TermOrNumber& slope);
Term thresholded_relu_of(const Term& x, double threshold);
Term hard_sigmoid_of(const Term& x, double alpha, double beta);
Term elu_of(const Term& x, double alpha);
Term softplus_of(const Term& x);
Term softsign_of(const Term& x);
Term swish_of(const Term& x, double alpha);

}  // namespace turnout::onnx

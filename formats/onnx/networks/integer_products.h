#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

/// 8-bit codes, and the one among them that stands for 0.
struct Codes {
  Tensor values;
  std::optional<Tensor> zero;
};

/// The matrix product of what the codes stand for, in the type of the scales. A vector of scales or
/// zero points runs along the rows of `a` or the columns of `b`.
Tensor scaled_product(const Codes& a, const Tensor& a_scale, const Codes& b, const Tensor& b_scale);

}  // namespace turnout::onnx

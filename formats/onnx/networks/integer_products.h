#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// 8-bit codes, and the one among them that stands for 0.
struct Codes {
  Term values;
  std::optional<Term> zero;
};

/// The matrix product of what the codes stand for, in the type of the scales. A vector of scales or
/// zero points runs along the rows of `a` or the columns of `b`.
Term scaled_product(const Codes& a, const Term& a_scale, const Codes& b, const Term& b_scale);

}  // namespace turnout::onnx

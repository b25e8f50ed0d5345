#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

/// Whether it is a float of 8 bits or fewer.
bool is_small_float(ElementType type);
/// What each of the 256 values of a byte stands for in a type of one byte, as f32.
Array values_of_codes(ElementType type);
/// The numbers that `x` holds, in a type that the IR computes in.
Tensor decoded(const Tensor& x, ElementType type);
/// `x` as the elements of a small float type other than float8e8m0.
Tensor encoded_float(const Tensor& x, ElementType type, bool saturate);
/// The least and the greatest value of an integer type.
std::pair<double, double> integer_range(ElementType type);

}  // namespace turnout::onnx

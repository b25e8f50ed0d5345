// What the models of the domain ai.onnx.ml have in common.
#pragma once

#include "formats/onnx/operators.h"

namespace turnout::onnx {

/// The first input as [samples, features], in f32 unless it is f64.
Tensor samples_of(Call& call);

/// Those of an attribute that is a tensor.
std::vector<double> elements_of(Call& call, std::string_view name);
/// A list of floats, from the attribute `name` or else `name_as_tensor`. Empty if both are missing.
std::vector<double> numbers_of(Call& call, const std::string& name);
/// `numbers` as a table with so many `rows`. An error names the attribute.
Tensor table_of(const std::vector<double>& numbers, int64_t rows, DType dtype,
                std::string_view name);

/// In the order of ONNX's numbers for them.
enum class Transform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };
Transform transform_of(Call& call);
/// Of scores that are [samples, targets].
Tensor transformed(const Tensor& scores, Transform transform);

/// The attribute `name`, which lists the classes.
Extents labels_of(Call& call, std::string_view name);
/// The labels of the classes at `chosen`, after setting the second output to `scores`.
Tensor classified(Call& call, const Extents& labels, const Tensor& chosen, const Tensor& scores);

}  // namespace turnout::onnx

// Arguments that are often written as a list, such as the coefficients of a filter.
#pragma once

#include "python/bindings/bindings.h"

namespace turnout::python {

/// An operand, or a list as `asarray` takes it.
Tensor to_tensor(const char* name, nb::handle object);

/// The same, but a list takes its type from `data` as a number would, and so loses no digits.
/// Beside a half type it is f32.
Tensor to_tensor(const char* name, nb::handle object, const Tensor& data);
/// `result` in the half type of the `arguments`, if only their lists have made it f32.
Tensor like_data(const Tensor& result, std::initializer_list<nb::handle> arguments);

/// Two arguments, either of which may be such a list.
std::pair<Tensor, Tensor> to_tensors(const char* name, nb::handle first, nb::handle second);
/// The same for arguments that are compared, so that a list is rounded as the data was.
std::pair<Tensor, Tensor> to_comparands(const char* name, nb::handle first, nb::handle second);

std::optional<Tensor> to_optional(const char* name, nb::handle object, const Tensor& data);

}  // namespace turnout::python

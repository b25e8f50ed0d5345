// Arguments that are often written as a list, such as the coefficients of a filter.
#pragma once

#include "python/bindings/bindings.h"

namespace turnout::python {

/// An operand, or a list as `asarray` takes it.
Tensor to_tensor(const char* name, nb::handle object);

/// The same, but a list takes its type from `data` as a number would, and so loses no digits.
Tensor to_tensor(const char* name, nb::handle object, const Tensor& data);

/// Two arguments, either of which may be such a list.
std::pair<Tensor, Tensor> to_tensors(const char* name, nb::handle first, nb::handle second);

std::optional<Tensor> to_optional(const char* name, nb::handle object, const Tensor& data);

}  // namespace turnout::python

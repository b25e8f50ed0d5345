#pragma once

#include <nanobind/stl/map.h>

#include "python/bindings/bindings.h"

namespace turnout::python {

using Inputs = std::map<std::string, nb::object>;

NamedTensors arguments_of(const Inputs& inputs);
/// A dict of `results`, in the order of `ports`.
nb::dict in_order(const std::vector<Port>& ports, NamedTensors results);

}  // namespace turnout::python

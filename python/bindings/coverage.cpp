#include "api/models/coverage.h"

#include <nanobind/stl/set.h>

#include "python/bindings/bindings.h"

namespace turnout::python {

void bind_coverage(nb::module_& module) { module.def("_planned_devices", &planned_devices); }

}  // namespace turnout::python

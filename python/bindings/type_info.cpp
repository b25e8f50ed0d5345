#include "python/bindings/bindings.h"

namespace turnout::python {

void bind_type_info(nb::module_& module) {
  nb::class_<FloatInfo>(module, "FloatInfo")
      .def_ro("dtype", &FloatInfo::dtype)
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("eps", &FloatInfo::eps)
      .def_ro("min", &FloatInfo::min)
      .def_ro("max", &FloatInfo::max)
      .def_ro("smallest_normal", &FloatInfo::smallest_normal);
  nb::class_<IntegerInfo>(module, "IntegerInfo")
      .def_ro("dtype", &IntegerInfo::dtype)
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("min", &IntegerInfo::min)
      .def_ro("max", &IntegerInfo::max);
  module.def("_finfo", &finfo);
  module.def("_iinfo", &iinfo);
  module.def("_isdtype", &isdtype);
  module.def("_can_cast", &can_cast);
}

}  // namespace turnout::python

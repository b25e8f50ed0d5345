// The transforms on flat lists of tensors. The package adds nesting.
#include <nanobind/stl/function.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Takes the Python function anew in each call. If it kept it, it would close a reference cycle
/// that Python's collector cannot see.
class Jit {
 public:
  Tensors call(const Function& function, const Tensors& arguments) const {
    current = &function;
    return jitted_(arguments);
  }

 private:
  static inline thread_local const Function* current = nullptr;

  Function jitted_ = jit([](const Tensors& arguments) { return (*current)(arguments); });
};

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Jit>(module, "_Jit").def(nb::init<>()).def("call", &Jit::call, WithoutGil());
  nb::class_<Differentiated>(module, "_Differentiated")
      .def_ro("outputs", &Differentiated::outputs, nb::rv_policy::copy)
      .def_ro("derivatives", &Differentiated::derivatives, nb::rv_policy::copy);
  module.def("_value_and_grad", &value_and_grad);
  module.def("_jvp", &jvp);
  module.def("_vjp", &vjp);
  module.def("_vmap", &vmap);
  module.def("_hvp", &hvp);
  module.def("_hessian", &hessian);
}

}  // namespace turnout::python

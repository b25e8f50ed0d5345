// The optimizers on flat lists of tensors. The package adds nesting and the argument names.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/unique_ptr.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using optim::Optimizer;
using Betas = std::pair<double, double>;

/// `Fields` are the types of the members of `Options`, in their order.
template <typename Options, typename... Fields>
void bind_rule(nb::module_& module, const char* name) {
  module.def(name, [](Fields... fields) -> std::unique_ptr<Optimizer> {
    return std::make_unique<optim::Rule<Options>>(Options{fields...});
  });
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  nb::class_<Optimizer>(module, "_Optimizer")
      .def("step", &Optimizer::step, WithoutGil())
      .def_prop_rw("lr", &Optimizer::lr, &Optimizer::set_lr)
      .def("state_dict", &Optimizer::state_dict)
      .def("load_state_dict", &Optimizer::load_state_dict, WithoutGil());
  bind_rule<optim::SGDOptions, double, double, double, double, bool>(module, "_sgd");
  bind_rule<optim::AdamOptions, double, Betas, double, double>(module, "_adam");
  bind_rule<optim::AdamWOptions, double, Betas, double, double>(module, "_adamw");
  bind_rule<optim::LAMBOptions, double, Betas, double, double>(module, "_lamb");
  bind_rule<optim::RMSpropOptions, double, double, double, double, double, bool>(module,
                                                                                 "_rmsprop");
  bind_rule<optim::AdagradOptions, double, double, double, double, double>(module, "_adagrad");
}

}  // namespace turnout::python

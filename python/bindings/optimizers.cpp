// The optimizers on flat lists of tensors. The package adds nesting and the argument names.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using optim::Optimizer;
using Betas = std::pair<double, double>;

/// `Fields` are the types of the members of `Options`, in their order.
template <typename Options, typename... Fields>
void bind_rule(nb::module_& module, const char* name) {
  using Rule = optim::Rule<Options>;
  nb::class_<Rule, Optimizer>(module, name)
      .def(nb::init<>())
      .def("configure", [](Rule& rule, Fields... fields) { rule.set_options({fields...}); });
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  nb::class_<Optimizer>(module, "_Optimizer")
      .def("step", &Optimizer::step, WithoutGil())
      .def("state_dict", &Optimizer::state_dict)
      .def("load_state_dict", &Optimizer::load_state_dict, WithoutGil());
  bind_rule<optim::SGDOptions, double, double, double, double, bool>(module, "_SGD");
  bind_rule<optim::AdamOptions, double, Betas, double, double>(module, "_Adam");
  bind_rule<optim::AdamWOptions, double, Betas, double, double>(module, "_AdamW");
  bind_rule<optim::LAMBOptions, double, Betas, double, double>(module, "_LAMB");
  bind_rule<optim::RMSpropOptions, double, double, double, double, double, bool>(module,
                                                                                 "_RMSprop");
  bind_rule<optim::AdagradOptions, double, double, double, double, double>(module, "_Adagrad");
}

}  // namespace turnout::python

// The optimizers on flat lists of tensors. The package adds nesting and the argument names.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using optim::Optimizer;
using Betas = std::pair<double, double>;
using StatePair = std::pair<Tensor, std::map<std::string, Tensors>>;

StatePair to_pair(const optim::State& state) { return {state.step, state.slots}; }

/// The package keeps the arguments, so that a schedule can be pickled.
template <typename... Arguments>
void bind_schedule(nb::module_& module, const char* name, optim::Schedule (*make)(Arguments...)) {
  module.def(name, [make](Arguments... arguments, const Tensor& step) {
    return make(arguments...)(step);
  });
}

/// `Fields` are the types of the members of `Options`, in their order.
template <typename Options, typename... Fields>
void bind_rule(nb::module_& module, const char* name) {
  using Rule = optim::Rule<Options>;
  nb::class_<Rule, Optimizer>(module, name)
      .def(nb::init<>())
      .def("configure", [](Rule& rule, Fields... fields) { rule.set_options({fields...}); })
      .def("init", [](const Rule& rule,
                      const Tensors& parameters) { return to_pair(rule.init(parameters)); })
      .def(
          "update",
          [](const Rule& rule, const Tensors& parameters, const Tensors& gradients,
             const StatePair& state, const std::optional<Tensor>& rate) {
            const optim::Updated updated =
                rule.update(parameters, gradients, {state.first, state.second}, rate);
            return std::pair(updated.parameters, to_pair(updated.state));
          },
          "parameters"_a, "gradients"_a, "state"_a, "rate"_a.none());
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  nb::class_<Optimizer>(module, "_Optimizer")
      .def("step", &Optimizer::step, WithoutGil())
      .def("steps", &Optimizer::steps)
      .def("set_lr", &Optimizer::set_lr)
      .def("state_dict", &Optimizer::state_dict)
      .def("load_state_dict", &Optimizer::load_state_dict, WithoutGil());
  module.def("_global_norm", &optim::global_norm);
  module.def("_clip_by_global_norm", &optim::clip_by_global_norm);
  bind_schedule(module, "_linear_schedule", optim::linear_schedule);
  bind_schedule(module, "_cosine_decay_schedule", optim::cosine_decay_schedule);
  bind_schedule(module, "_warmup_cosine_decay_schedule", optim::warmup_cosine_decay_schedule);
  bind_schedule(module, "_exponential_decay", optim::exponential_decay);
  bind_rule<optim::SGDOptions, double, double, double, double, bool>(module, "_SGD");
  bind_rule<optim::AdamOptions, double, Betas, double, double>(module, "_Adam");
  bind_rule<optim::AdamWOptions, double, Betas, double, double>(module, "_AdamW");
  bind_rule<optim::LAMBOptions, double, Betas, double, double>(module, "_LAMB");
  bind_rule<optim::RMSpropOptions, double, double, double, double, double, bool>(module,
                                                                                 "_RMSprop");
  bind_rule<optim::AdagradOptions, double, double, double, double, double>(module, "_Adagrad");
}

}  // namespace turnout::python

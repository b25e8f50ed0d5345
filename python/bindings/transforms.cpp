// The transforms on flat lists of tensors. The package adds nesting.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "api/jit.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
void bind_transforms(nb::module_& module) {
  const nb::class_<Changes> changes_class(module, "_OptionChanges");
  struct Block {
    std::optional<OptionsScope> scope;
  };
  nb::class_<Block>(module, "_OptionsBlock")
      .def(nb::init<>())
      .def(
          "enter", [](Block& block, const Changes& changes) { block.scope.emplace(changes.apply); },
          WithoutGil())
      .def("leave", [](Block& block) { block.scope.reset(); });
  nb::class_<Jitted>(module, "_Jit")
      .def(
          "__init__",
          [](Jitted* self, std::vector<int> donate, std::map<int, Extents> symbolic,
             const Changes& changes) {
            new (self) Jitted({std::move(donate), std::move(symbolic), {}, changes.apply});
          },
          nb::arg(), nb::arg(), nb::arg())
      .def("call", &Jitted::call, WithoutGil());
  nb::class_<Differentiated>(module, "_Differentiated")
      .def_ro("outputs", &Differentiated::outputs, nb::rv_policy::copy)
      .def_ro("derivatives", &Differentiated::derivatives, nb::rv_policy::copy);
  module.def("_value_and_grad", &value_and_grad);
  module.def("_jvp", &jvp);
  module.def("_vjp", &vjp);
  module.def("_vmap", &vmap);
  module.def("_hvp", &hvp);
  module.def("_jacfwd", &jacfwd);
  module.def("_jacrev", &jacrev);
  module.def("_stop_gradient", &stop_gradient);
  module.def("_checkpoint", [](const Function& function) { return checkpoint(function)({}); });
  using Pair = std::pair<Tensors, Tensors>;
  module.def("_custom_jvp", [](const Function& function,
                               const std::function<Pair(const Tensors&, const Tensors&)>& rule,
                               const Tensors& arguments) {
    return custom_jvp(function, [&](const Tensors& given, const Tensors& tangents) {
      return std::make_from_tuple<Differentiated>(rule(given, tangents));
    })(arguments);
  });
  module.def("_custom_vjp", [](const Function& function,
                               const std::function<Pair(const Tensors&)>& forward,
                               const BackwardRule& backward, const Tensors& arguments) {
    return custom_vjp(
        function, [&](const Tensors& given) { return std::make_from_tuple<Saved>(forward(given)); },
        backward)(arguments);
  });
  module.def("_custom_op", &custom_op, "name"_a, "operands"_a, "like"_a.none());
  module.def("_cond", &cond);
  module.def("_while_loop", &while_loop, "condition"_a, "body"_a, "state"_a, "max_steps"_a.none());
  module.def(
      "_scan",
      [](const Function& step, const Tensors& carry, const Tensors& sequences,
         const std::optional<Integer>& length, bool reverse) {
        const auto split = [&](const Tensors& state, const Tensors& rows) {
          Tensors all = state;
          all.insert(all.end(), rows.begin(), rows.end());
          all = step(all);
          return Scanned{{all.begin(), all.begin() + std::ssize(state)},
                         {all.begin() + std::ssize(state), all.end()}};
        };
        auto [last, outputs] = scan(split, carry, sequences, {length, reverse});
        last.insert(last.end(), outputs.begin(), outputs.end());
        return last;
      },
      "step"_a, "carry"_a, "sequences"_a, "length"_a.none(), "reverse"_a);
}

}  // namespace turnout::python

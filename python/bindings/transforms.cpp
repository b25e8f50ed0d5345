// The transforms on flat lists of tensors. The package adds nesting.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// Takes the Python function anew in each call. If it kept it, it would close a reference cycle
/// that Python's collector cannot see.
class Jit {
 public:
  explicit Jit(JitOptions options)
      : jitted_(jit([](const Tensors& arguments) { return (*current)(arguments); },
                    std::move(options))) {}

  Tensors call(const Function& function, const Tensors& arguments) const {
    current = &function;
    return jitted_(arguments);
  }

 private:
  static inline thread_local const Function* current = nullptr;

  Function jitted_;
};

/// Equal for lists of the same shapes and types.
nb::bytes signature_of(const Tensors& tensors) {
  Extents signature;
  for (const Tensor& x : tensors) {
    signature.insert(signature.end(), {static_cast<int64_t>(x.dtype()), x.ndim()});
    signature.insert(signature.end(), x.shape().begin(), x.shape().end());
  }
  return nb::bytes(signature.data(), signature.size() * sizeof(int64_t));
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Jit>(module, "_Jit")
      .def(
          "__init__",
          [](Jit* self, std::vector<int> donate, std::map<int, Extents> symbolic,
             const ComputeType& compute) {
            new (self) Jit({std::move(donate), std::move(symbolic), dtype_of(compute)});
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("call", &Jit::call, WithoutGil());
  nb::class_<Differentiated>(module, "_Differentiated")
      .def_ro("outputs", &Differentiated::outputs, nb::rv_policy::copy)
      .def_ro("derivatives", &Differentiated::derivatives, nb::rv_policy::copy);
  module.def("_signature", &signature_of);
  module.def("_value_and_grad", &value_and_grad);
  module.def("_jvp", &jvp);
  module.def("_vjp", &vjp);
  module.def("_vmap", &vmap);
  module.def("_hvp", &hvp);
  module.def("_hessian", &hessian);
  module.def("_cond", &cond);
  module.def("_while_loop", &while_loop);
  module.def(
      "_scan",
      [](const Function& step, const Tensors& carry, const Tensors& sequences,
         std::optional<int64_t> length, bool reverse) {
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

// Runs models on the arrays of NumPy.
#include <algorithm>

#include "python/bindings/dlpack.h"
#include "python/bindings/models.h"

namespace turnout::python {
namespace {

/// The outputs called `names`, as writable arrays. Nothing else holds them, so none is copied.
nb::list run_for_numpy(const Model& model, const Inputs& inputs,
                       const std::vector<std::string>& names) {
  NamedTensors tensors = arguments_of(inputs);
  {
    const ReleasedGil released;
    tensors = model.run(tensors, {}, names);
  }
  nb::list arrays;
  for (auto name = names.begin(); name != names.end(); ++name) {
    const Tensor& x = tensors.at(*name);
    const bool is_plain = x.dtype() != DType::bf16 && !is_float8(x.dtype()) && !is_pair(x.dtype());
    arrays.append(is_plain && std::find(names.begin(), name, *name) == name
                      ? export_array<nb::numpy>(x.array())
                      : to_numpy(x, true).attr("copy")());
  }
  return arrays;
}

}  // namespace

void bind_numpy_runner(nb::module_& module) { module.def("_run_for_numpy", &run_for_numpy); }

}  // namespace turnout::python

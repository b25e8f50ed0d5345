// Models and weights in files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Dims = std::map<std::string, std::variant<int64_t, std::pair<int64_t, int64_t>>>;

Model load_with(const std::filesystem::path& path, const std::string& device, int threads,
                const std::optional<Dims>& dims, bool deterministic, const std::string& precision,
                std::optional<double> max_ulps,
                const std::vector<std::filesystem::path>& contracts) {
  LoadOptions options{.device = device,
                      .threads = threads,
                      .deterministic = deterministic,
                      .precision = precision,
                      .max_ulps = max_ulps,
                      .contracts = contracts};
  for (const auto& [name, given] : dims.value_or(Dims{})) {
    const auto* fixed = std::get_if<int64_t>(&given);
    const auto [low, high] = fixed ? std::pair(*fixed, *fixed) : std::get<1>(given);
    options.dims[name] = {low, high};
  }
  return load(path, options);
}

nb::dict run(const Model& model, const std::map<std::string, nb::object>& inputs) {
  NamedTensors arguments;
  for (const auto& [name, value] : inputs) {
    // Not all through asarray, which would give a number a type of its own.
    const std::optional<Tensor> operand = to_operand(value);
    arguments.emplace(
        name, operand ? *operand
                      : nb::cast<Tensor>(nb::module_::import_("turnout").attr("asarray")(value)));
  }
  NamedTensors results;
  {
    const nb::gil_scoped_release released;
    results = model.run(arguments);
  }
  nb::dict ordered;
  for (const Port& port : model.outputs()) ordered[nb::cast(port.name)] = results.at(port.name);
  return ordered;
}

nb::tuple shape_of(const Port& port) {
  nb::list sizes;
  for (const Size& size : port.type.shape) {
    const Symbol* symbol = size.as_symbol();
    sizes.append(size.is_constant() ? nb::cast(size.value())
                                    : nb::cast(symbol ? symbol->name : size.text()));
  }
  return nb::tuple(sizes);
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or output of a model.")
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& port) { return port.type.dtype; })
      .def_prop_ro("shape", &shape_of, "A size that may vary is its name, or a formula.")
      .def("__repr__", [](const Port& port) {
        return nb::str("Port(name={!r}, dtype={}, shape={})")
            .format(port.name, python_name(port.type.dtype), shape_of(port));
      });
  nb::class_<Model>(module, "Model", "A compiled model. Several threads may run it at once.")
      .def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("device", &Model::device)
      .def("run", &run, "inputs"_a, "Takes tensors or arrays by name, and gives tensors by name.");
  module.def("load", &load_with, "path"_a, "device"_a = "auto", nb::kw_only(), "threads"_a = 0,
             "dims"_a = nb::none(), "deterministic"_a = false, "precision"_a = "accurate",
             "max_ulps"_a = nb::none(), "contracts"_a = nb::tuple(), WithoutGil(),
             "Compiles an .onnx or .tir file, or reads a .plan.");
  module.def("load_weights", &load_weights, "path"_a, WithoutGil());
  module.def("save_weights", &save_weights, "path"_a, "weights"_a, WithoutGil());
}

}  // namespace turnout::python

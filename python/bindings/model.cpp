// Models and weights in files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

using Dims = std::map<std::string, std::variant<int64_t, std::pair<int64_t, int64_t>>>;

using Limits = std::map<std::string, int64_t>;
using Inputs = std::map<std::string, nb::object>;

Model load_with(const std::filesystem::path& path, const std::string& device, int threads,
                const std::optional<Dims>& dims, const std::optional<Limits>& memory_limit,
                bool deterministic, const std::string& precision, std::optional<double> max_ulps,
                const std::vector<std::filesystem::path>& contracts, bool tune) {
  LoadOptions options{.device = device,
                      .threads = threads,
                      .memory_limits = memory_limit.value_or(Limits{}),
                      .deterministic = deterministic,
                      .precision = precision,
                      .max_ulps = max_ulps,
                      .contracts = contracts,
                      .tune = tune};
  for (const auto& [name, given] : dims.value_or(Dims{})) {
    const auto* fixed = std::get_if<int64_t>(&given);
    const auto [low, high] = fixed ? std::pair(*fixed, *fixed) : std::get<1>(given);
    options.dims[name] = {low, high};
  }
  return load(path, options);
}

NamedTensors arguments_of(const Inputs& inputs) {
  NamedTensors arguments;
  for (const auto& [name, value] : inputs) {
    // Not all through asarray, which would give a number a type of its own.
    const std::optional<Tensor> operand = to_operand(value);
    arguments.emplace(
        name, operand ? *operand
                      : nb::cast<Tensor>(nb::module_::import_("turnout").attr("asarray")(value)));
  }
  return arguments;
}

/// Computes the outputs with the GIL released, and gives them in the model's order.
nb::dict in_order(const Model& model, const std::function<NamedTensors()>& compute) {
  NamedTensors results;
  {
    const nb::gil_scoped_release released;
    results = compute();
  }
  nb::dict ordered;
  for (const Port& port : model.outputs()) ordered[nb::cast(port.name)] = results.at(port.name);
  return ordered;
}

nb::dict run(const Model& model, const Inputs& inputs) {
  return in_order(model, [&, arguments = arguments_of(inputs)] { return model.run(arguments); });
}

/// It holds the model and the inputs until the request ends. Freeing them may need the GIL, which a
/// worker must never wait for.
class Future {
 public:
  Future(Model model, const Inputs& inputs)
      : model_(std::move(model)), arguments_(arguments_of(inputs)) {
    const nb::gil_scoped_release released;
    outputs_ = model_.submit(arguments_);
  }
  Future(const Future&) = delete;
  Future& operator=(const Future&) = delete;
  ~Future() {
    const nb::gil_scoped_release released;
    outputs_.wait();
  }

  bool done() const {
    return outputs_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  nb::dict result() const {
    return in_order(model_, [&] { return outputs_.get(); });
  }

 private:
  Model model_;
  NamedTensors arguments_;
  std::shared_future<NamedTensors> outputs_;
};

nb::dict telemetry(const Model& model) {
  const Telemetry counts = model.telemetry();
  nb::dict kernels;
  for (const auto& [name, kernel] : counts.kernels) {
    kernels[nb::cast(name)] = nb::cast(std::map<std::string, std::variant<int64_t, double>>{
        {"launches", kernel.launches}, {"microseconds", kernel.microseconds}});
  }
  std::vector<std::map<std::string, std::string>> recent;
  for (const auto& [node, kernel, device] : counts.recent)
    recent.push_back({{"node", node}, {"kernel", kernel}, {"device", device}});
  nb::dict all;
  all["runs"] = counts.runs;
  all["launches"] = counts.launches;
  all["cache_hits"] = counts.cache_hits;
  all["bytes_to_device"] = counts.bytes_to_device;
  all["bytes_to_host"] = counts.bytes_to_host;
  all["runs_by_route"] = counts.runs_by_route;
  all["kernels"] = kernels;
  all["peak_bytes"] = counts.peak_bytes;
  all["recent"] = recent;
  return all;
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
  nb::class_<Future>(module, "Future",
                     "The outputs of a submitted request. Dropping it waits for them.")
      .def("done", &Future::done)
      .def("result", &Future::result,
           "Waits, and gives the outputs or raises the request's error.");
  nb::class_<Model>(module, "Model", "A compiled model. Several threads may run it at once.")
      .def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("device", &Model::device)
      .def(
          "submit",
          [](const Model& model, const Inputs& inputs) { return new Future(model, inputs); },
          "inputs"_a, nb::rv_policy::take_ownership, "As `run`, but it returns a Future at once.")
      .def(
          "warm_up",
          [](const Model& model, const Inputs& inputs) {
            const NamedTensors arguments = arguments_of(inputs);
            const nb::gil_scoped_release released;
            model.warm_up(arguments);
          },
          "inputs"_a)
      .def("telemetry", &telemetry)
      .def("reset_telemetry", &Model::reset_telemetry)
      .def("time_kernels", &Model::time_kernels, "on"_a = true)
      .def("run", &run, "inputs"_a, "Takes tensors or arrays by name, and gives tensors by name.");
  module.def("load", &load_with, "path"_a, "device"_a = "auto", nb::kw_only(), "threads"_a = 0,
             "dims"_a = nb::none(), "memory_limit"_a = nb::none(), "deterministic"_a = false,
             "precision"_a = "accurate", "max_ulps"_a = nb::none(), "contracts"_a = nb::tuple(),
             "tune"_a = false, WithoutGil(), "Compiles an .onnx or .tir file, or reads a .plan.");
  module.def("load_weights", &load_weights, "path"_a, WithoutGil());
  module.def("save_weights", &save_weights, "path"_a, "weights"_a, WithoutGil());
}

}  // namespace turnout::python

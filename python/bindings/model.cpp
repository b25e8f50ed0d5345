// Models and weights in files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <set>

#include "api/models/compiling.h"
#include "base/computed_sizes.h"
#include "base/suggest.h"
#include "lazy/naming.h"
#include "python/bindings/bindings.h"
#include "python/bindings/models.h"

namespace turnout::python {

NamedTensors arguments_of(const Inputs& inputs) {
  NamedTensors arguments;
  for (const auto& [name, value] : inputs) {
    // Not all through asarray, which would give a number a type of its own.
    const std::optional<Tensor> operand = to_operand(value);
    arguments.emplace(name,
                      operand ? *operand : nb::cast<Tensor>(call_in("turnout", "asarray", value)));
  }
  return arguments;
}

nb::dict in_order(const std::vector<Port>& ports, NamedTensors results) {
  nb::dict ordered;
  for (const Port& port : ports) {
    if (const auto result = results.extract(port.name))
      ordered[nb::cast(port.name)] = result.mapped();
  }
  // Another thread's run may have changed which outputs the model lists.
  for (const auto& [name, result] : results) ordered[nb::cast(name)] = result;
  return ordered;
}

namespace {

template <typename Type>
void assign(Type& field, nb::handle value) {
  field = nb::cast<Type>(value);
}

void assign(std::optional<DType>& field, nb::handle value) {
  field = dtype_of(nb::cast<ComputeType>(value));
}

void assign(std::optional<NamedArrays>& field, nb::handle value) {
  NamedArrays& arrays = field.emplace();
  for (const auto& [name, tensor] : arguments_of(nb::cast<Inputs>(value)))
    arrays.emplace(name, tensor.array());
}

void assign(std::map<std::string, Interval>& field, nb::handle value) {
  using Bounds = std::variant<int64_t, std::pair<int64_t, int64_t>>;
  for (const auto& [name, given] : nb::cast<std::map<std::string, Bounds>>(value)) {
    const auto* fixed = std::get_if<int64_t>(&given);
    const auto [low, high] = fixed ? std::pair(*fixed, *fixed) : std::get<1>(given);
    field[name] = {low, high};
  }
}

/// None stands for an option's default.
Options options_of(std::string_view caller, const std::map<std::string, nb::object>& keywords) {
  Options options;
  std::vector<std::string> known;
  for_each_option([&](const auto& option) {
    const auto given = keywords.find(known.emplace_back(option.keyword));
    try {
      if (given != keywords.end() && !given->second.is_none())
        assign(options.*option.field, given->second);
    } catch (const nb::cast_error&) {
      throw nb::type_error(fmt::format("{}: the option {} cannot be {}", caller, option.keyword,
                                       nb::repr(given->second).c_str())
                               .c_str());
    }
  });
  for (const auto& entry : keywords) {
    if (std::ranges::count(known, entry.first) == 0)
      throw nb::type_error(fmt::format("{}: there is no option '{}'{}", caller, entry.first,
                                       did_you_mean(entry.first, known))
                               .c_str());
  }
  return options;
}

std::map<std::string, nb::object> by_name(const nb::kwargs& keywords) {
  std::map<std::string, nb::object> named;
  for (const auto [key, value] : keywords)
    named.emplace(nb::cast<std::string>(key), nb::borrow(value));
  return named;
}

/// None leaves an option as the blocks around have it.
Changes changes_of(std::string_view caller, const nb::kwargs& keywords) {
  std::map<std::string, nb::object> named = by_name(keywords);
  for_each_option([&](const auto& option) {
    if (!option.applies_to(lazy_work) && named.contains(std::string(option.keyword)))
      fail(ErrorCode::invalid_argument, "{}: the option {} applies to a model, not to lazy work",
           caller, option.keyword);
  });
  std::set<std::string, std::less<>> given;
  for (const auto& [keyword, value] : named) {
    if (!value.is_none()) given.insert(keyword);
  }
  return {[given, values = options_of(caller, named)](Options& options) {
    for_each_option([&](const auto& option) {
      if (given.contains(option.keyword)) options.*option.field = values.*option.field;
    });
  }};
}

std::string describe_options(bool for_lazy_work) {
  std::string text;
  for_each_option([&](const auto& option) {
    if (!for_lazy_work || option.applies_to(lazy_work))
      text += fmt::format("\n    {}: {}", option.keyword, option.help);
  });
  return text;
}

using Targets = std::vector<std::string>;
using Sizes = std::vector<std::variant<int64_t, std::string>>;

using Declared = std::vector<std::tuple<std::string, DType, Sizes>>;
using Typical = std::map<std::string, int64_t>;

/// A size that is a name takes its bounds from the dims, which leave the options.
std::vector<Port> ports_of(const Declared& inputs, const Typical& typical, LoadOptions& options) {
  const auto dims = std::exchange(options.dims, {});
  auto unused = dims;
  std::vector<Port> ports;
  for (const auto& [name, dtype, sizes] : inputs) {
    Shape& shape = ports.emplace_back(Port{name, {dtype}}).type.shape;
    for (const auto& size : sizes) {
      const auto* symbol = std::get_if<std::string>(&size);
      Interval bounds = symbol ? Interval{} : Interval{std::get<0>(size), std::get<0>(size)};
      if (symbol && dims.contains(*symbol)) {
        bounds = dims.at(*symbol);
        unused.erase(*symbol);
      }
      if (bounds.low < 0 || bounds.low > bounds.high)
        fail(ErrorCode::invalid_argument, "compile: input '{}': no size lies in {}..{}", name,
             std::max<int64_t>(bounds.low, 0), bounds.high);
      if (bounds.low == bounds.high) {
        shape.emplace_back(bounds.low);
        continue;
      }
      Symbol open{*symbol, bounds};
      if (typical.contains(*symbol))
        open.typical = std::clamp(typical.at(*symbol), bounds.low, bounds.high);
      shape.emplace_back(open);
    }
  }
  if (!unused.empty())
    fail(ErrorCode::invalid_argument, "compile: no input has the size '{}'", unused.begin()->first);
  return ports;
}

/// Computes the outputs with the GIL released, and gives them in the model's order.
nb::dict outputs_of(const Model& model, const std::function<NamedTensors()>& compute) {
  NamedTensors results;
  std::vector<Port> ports;
  {
    const ReleasedGil released;
    results = compute();
    ports = model.outputs();
  }
  return in_order(ports, std::move(results));
}

using OutputDevice = std::optional<std::string>;

using OutputNames = std::optional<std::vector<std::string>>;

std::vector<std::string> names_of(const OutputNames& outputs) {
  if (outputs && outputs->empty())
    fail(ErrorCode::invalid_argument, "run: outputs is empty; pass None for all of them");
  return outputs.value_or(std::vector<std::string>());
}

/// Computes the outputs with the GIL released, and gives them in the order of `names`.
nb::dict outputs_named(const std::vector<std::string>& names,
                       const std::function<NamedTensors()>& compute) {
  NamedTensors results;
  {
    const ReleasedGil released;
    results = compute();
  }
  std::vector<Port> ports;
  for (const std::string& name : names) ports.push_back({name});
  return in_order(ports, std::move(results));
}

nb::dict run(const Model& model, const Inputs& inputs, const OutputNames& outputs,
             const OutputDevice& device) {
  const std::vector<std::string> names = names_of(outputs);
  const NamedTensors arguments = arguments_of(inputs);
  const auto compute = [&] { return model.run(arguments, device.value_or(""), names); };
  return outputs ? outputs_named(names, compute) : outputs_of(model, compute);
}

nb::dict run_session(Session& session, const Inputs& inputs, const OutputNames& outputs,
                     const OutputDevice& device) {
  const std::vector<std::string> names = names_of(outputs);
  const NamedTensors arguments = arguments_of(inputs);
  return outputs_named(names, [&] { return session.run(arguments, device.value_or(""), names); });
}

nb::dict call(const Model& model, const Inputs& inputs, const std::optional<Inputs>& weights) {
  const NamedTensors arguments = arguments_of(inputs);
  const NamedTensors replaced = arguments_of(weights.value_or(Inputs{}));
  return outputs_of(model, [&] { return model(arguments, replaced); });
}

nb::object to_python(const MetadataValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return nb::cast(*flag);
  if (const auto* integer = std::get_if<int64_t>(&value)) return nb::cast(*integer);
  if (const auto* large = std::get_if<uint64_t>(&value)) return nb::cast(*large);
  if (const auto* real = std::get_if<double>(&value)) return nb::cast(*real);
  // A token may be a part of a character.
  if (const auto* text = std::get_if<std::string>(&value))
    return nb::bytes(text->data(), text->size()).attr("decode")("utf-8", "surrogateescape");
  nb::list items;
  for (const MetadataValue& item : std::get<std::vector<MetadataValue>>(value))
    items.append(to_python(item));
  return items;
}

nb::dict to_dict(const Metadata& metadata) {
  nb::dict all;
  for (const auto& [key, value] : metadata) all[to_python(key)] = to_python(value);
  return all;
}

nb::dict to_dict(const Telemetry& counts) {
  nb::dict kernels;
  for (const auto& [name, kernel] : counts.kernels) {
    kernels[nb::cast(name)] = nb::cast(std::map<std::string, std::variant<int64_t, double>>{
        {"launches", kernel.launches}, {"microseconds", kernel.microseconds}});
  }
  std::vector<std::map<std::string, std::string>> recent;
  for (const auto& [node, kernel, device, time] : counts.recent)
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
    if (is_computed(size)) {
      sizes.append(nb::none());
      continue;
    }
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
      .def_prop_ro("shape", &shape_of,
                   "A size that may vary is its name or a formula, or None if the data decides it.")
      .def("__repr__", [](const Port& port) {
        return nb::str("Port(name={!r}, dtype={}, shape={})")
            .format(port.name, python_name(port.type.dtype), shape_of(port));
      });
  nb::class_<Session>(module, "Session", "One sequence of runs, with a state of its own.")
      .def("run", &run_session, "inputs"_a, "outputs"_a = nb::none(), nb::kw_only(),
           "device"_a = nb::none(),
           "As `Model.run`, without the inputs and outputs that are the state.")
      .def("state", &Session::state, WithoutGil(), "Copies, by the names of their inputs.");

  nb::class_<Model>(module, "Model", "A compiled model. Several threads may run it at once.")
      .def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("device", &Model::device)
      .def_prop_ro(
          "metadata", [](const Model& model) { return to_dict(model.metadata()); },
          "A new dict of an ONNX model's `metadata_props`. Other models have none.")
      .def(
          "submit",
          [](nb::handle model, nb::handle inputs) {
            return call_in("turnout._futures", "submit", model, inputs);
          },
          "inputs"_a,
          nb::sig("def submit(self, inputs: collections.abc.Mapping[str, object]) -> "
                  "turnout._futures.Future"),
          "As `run`, but it returns a `concurrent.futures.Future` at once.")
      .def(
          "warm_up",
          [](const Model& model, const Inputs& inputs) {
            const NamedTensors arguments = arguments_of(inputs);
            const ReleasedGil released;
            model.warm_up(arguments);
          },
          "inputs"_a)
      .def(
          "session",
          [](const Model& model, const std::optional<Inputs>& state) {
            const NamedTensors first = arguments_of(state.value_or(Inputs{}));
            const ReleasedGil released;
            return model.session(first);
          },
          "state"_a = nb::none(),
          "Its state begins as a copy of `state`, and as zeros where that has no entry.")
      .def("cancel", &Model::cancel,
           "Ends the runs and requests that have begun, at their next pass through a loop.")
      .def("telemetry", [](const Model& model) { return to_dict(model.telemetry()); })
      .def("reset_telemetry", &Model::reset_telemetry)
      .def("time_kernels", &Model::time_kernels, "on"_a = true)
      .def_prop_ro(
          "weights",
          [](const Model& model) {
            const ReleasedGil released;
            return model.weights();
          },
          "A new dict of the float initializers, or of a text graph's named constants.")
      .def("__call__", &call, "inputs"_a, "weights"_a = nb::none(),
           "The model as a lazy function, from a dict to a dict. `weights` stand in for any of its "
           "own.")
      .def("run", &run, "inputs"_a, "outputs"_a = nb::none(), nb::kw_only(),
           "device"_a = nb::none(),
           "Takes tensors or arrays by name, and gives tensors by name: those in the list "
           "`outputs`, or all. They are on the host, or "
           "else on `device`. A run that is all on that GPU returns once it is queued.");
  const nb::class_<LoadOptions> options_class(module, "_Options");
  module.def("_options", [](std::string_view caller, const nb::kwargs& keywords) {
    return options_of(caller, by_name(keywords));
  });
  module.def("_option_changes", &changes_of);
  module.def("_describe_options", &describe_options, "for_lazy_work"_a = false);
  module.def("telemetry", [] { return to_dict(telemetry()); });
  module.def("reset_telemetry", &reset_telemetry);
  module.def("time_kernels", &time_kernels, "on"_a = true);
  module.def("_load", nb::overload_cast<const std::filesystem::path&, const LoadOptions&>(&load),
             WithoutGil());
  module.def("_load_bytes", [](const nb::bytes& content, const LoadOptions& options) {
    const std::span bytes(static_cast<const std::byte*>(content.data()), content.size());
    const ReleasedGil released;
    return load(bytes, options);
  });
  module.def("_compile_model",
             nb::overload_cast<const std::filesystem::path&, const std::filesystem::path&,
                               const Targets&, const LoadOptions&>(&compile),
             WithoutGil());
  module.def(
      "_compile_function",
      [](const NamedFunction& function, const Declared& inputs, const Typical& typical,
         const std::filesystem::path& plan, const Targets& targets, LoadOptions options) {
        const std::vector<Port> ports = ports_of(inputs, typical, options);
        compile(function, ports, plan, targets, options);
      },
      WithoutGil());
  module.def(
      "_load_function",
      [](const NamedFunction& function, const Declared& inputs, const Typical& typical,
         LoadOptions options) {
        const std::vector<Port> ports = ports_of(inputs, typical, options);
        return load_function(function, ports, options);
      },
      WithoutGil());
  module.def("_exchange_node_name", &lazy::exchange_node_name);
  module.def("_load_weights", &load_weights, "path"_a, nb::kw_only(), "mmap"_a = false,
             WithoutGil());
  module.def(
      "load_metadata",
      [](const std::filesystem::path& path) { return to_dict(load_metadata(path)); }, "path"_a);
  module.def("_save_weights", &save_weights, "path"_a, "weights"_a, WithoutGil());
}

}  // namespace turnout::python

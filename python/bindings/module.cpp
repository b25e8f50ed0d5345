#include <array>

#include "backends/package_folders.h"
#include "python/bindings/bindings.h"

namespace turnout::python {
namespace {

/// In the order of ErrorCode, which counts from 1.
constexpr auto error_names =
    std::to_array<const char*>({"invalid_argument", "invalid_graph", "invalid_file", "unsupported",
                                "device_unavailable", "device_failure", "out_of_range",
                                "out_of_memory", "io", "internal", "needs_inputs", "cancelled"});
static_assert(error_names.size() == static_cast<std::size_t>(ErrorCode::cancelled));

PyObject* add_error(nb::module_& module, const char* name, nb::handle bases) {
  PyObject* type =
      PyErr_NewException(fmt::format("turnout.{}", name).c_str(), bases.ptr(), nullptr);
  if (!type) throw nb::python_error();
  module.attr(name) = nb::handle(type);
  return type;
}

void bind_error(nb::module_& module) {
  // The array API standard asks for Python's own exceptions, so two kinds are those as well.
  static PyObject* const general = add_error(module, "Error", PyExc_RuntimeError);
  const auto also = [](PyObject* base) {
    return nb::make_tuple(nb::handle(general), nb::handle(base));
  };
  nb::handle(general).attr("code") = "internal";
  nb::handle(general).attr("__doc__") = "Any error of Turnout's. Its `code` names the kind.";
  static PyObject* const argument = add_error(module, "ArgumentError", also(PyExc_ValueError));
  static PyObject* const range = add_error(module, "RangeError", also(PyExc_IndexError));
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      nb::handle python_type = general;
      if (error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::invalid_graph)
        python_type = argument;
      if (error.code() == ErrorCode::out_of_range) python_type = range;
      // A message may quote bytes of a damaged file.
      const nb::object raised =
          python_type(nb::bytes(error.what()).attr("decode")("utf-8", "replace"));
      raised.attr("code") = error_names.at(static_cast<std::size_t>(error.code()) - 1);
      PyErr_SetObject(python_type.ptr(), raised.ptr());
    }
  });
}

/// pip puts OpenBLAS and NVIDIA's libraries among the packages.
void name_package_folders() {
  std::vector<std::filesystem::path> folders;
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    if (nb::isinstance<nb::str>(folder)) folders.emplace_back(nb::bytes(encode(folder)).c_str());
  }
  set_package_folders(std::move(folders));
}

void bind_runtime(nb::module_& module) {
  nb::class_<Statistics>(module, "Statistics")
      .def_ro("compilations", &Statistics::compilations)
      .def_ro("runs", &Statistics::runs)
      .def_ro("launches", &Statistics::launches)
      .def("__repr__", [](const Statistics& counts) {
        return fmt::format("Statistics(compilations={}, runs={}, launches={})", counts.compilations,
                           counts.runs, counts.launches);
      });
  nb::class_<MemoryUse>(module, "MemoryUse")
      .def_ro("in_use", &MemoryUse::in_use)
      .def_ro("cached", &MemoryUse::cached)
      .def("__repr__", [](const MemoryUse& use) {
        return fmt::format("MemoryUse(in_use={}, cached={})", use.in_use, use.cached);
      });
  module.def("_eval", &eval, WithoutGil());
  module.def("synchronize", &synchronize, WithoutGil());
  module.def("statistics", &statistics, WithoutGil());
  module.def(
      "memory_use", [](const std::string& device) { return memory_use(device); }, "device"_a,
      WithoutGil());
  module.def(
      "set_memory_limit",
      [](const std::string& device, int64_t bytes) { set_memory_limit(device, bytes); }, "device"_a,
      "bytes"_a, WithoutGil());
  module.def("release_memory", &release_memory, WithoutGil());
}

}  // namespace
}  // namespace turnout::python

NB_MODULE(_core, module) {
  using namespace turnout::python;
  // Other libraries keep frames, and the tensors in them, past the exit. That is harmless.
  nb::set_leak_warnings(false);
  bind_error(module);
  bind_dtypes(module);
  bind_sizes(module);
  auto tensor = bind_tensor(module);
  bind_exchange(module, tensor);
  bind_numpy_runner(module);
  bind_tensor_runner(module);
  bind_operations(module, tensor);
  bind_reductions(module);
  bind_manipulation(module);
  bind_indexing(module, tensor);
  bind_type_info(module);
  bind_numerical(module);
  bind_bins(module);
  bind_documented(module);
  bind_sets(module);
  bind_coverage(module);
  bind_signal(module);
  bind_random(module);
  bind_nn(module);
  bind_fft(module);
  bind_linalg(module);
  bind_sorting(module);
  bind_trees(module);
  bind_transforms(module);
  bind_optimizers(module);
  bind_model(module);
  bind_requests(module);
  bind_distributed(module);
  bind_runtime(module);
  watch_interpreter();
  watch_lines();
  name_package_folders();
}

// Runs models on the arrays of NumPy and of PyTorch.
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "base/strides.h"
#include "executor/verdict.h"
#include "lazy/state.h"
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

/// Runs a model on DLPack capsules or addresses. Nothing is copied, and the streams of a GPU are
/// ordered once for all arrays, which matters to a training step with hundreds of them.
class CapsuleRunner {
 public:
  /// An output, and for each axis that the caller wants, which of the output's it is.
  using Wanted = std::pair<std::string, Extents>;

  /// The outputs are on `gpu`, or on the host if that is empty. `adopt` takes each one's capsule.
  CapsuleRunner(Model model, const std::vector<Wanted>& wanted, std::string gpu, nb::callable adopt)
      : model_(std::move(model)),
        gpu_(std::move(gpu)),
        place_(gpu_.empty() ? nullptr : &lazy::place_of(gpu_)),
        device_(dlpack_device_named(gpu_)),
        adopt_(std::move(adopt)) {
    for (const auto& [name, type] : model_.inputs())
      types_.push_back(is_static(type.shape) ? Array::absent(type.dtype, evaluate(type.shape))
                                             : Array());
    const std::vector<Port> ports = model_.outputs();
    for (const auto& [name, axes] : wanted)
      outputs_.emplace_back(std::ranges::find(ports, name, &Port::name) - ports.begin(), axes);
  }

  /// The run follows all work that the GPU has been given, and `stream` follows the run. Without a
  /// GPU it ends before this returns. So an array that lies where the outputs do need not be held,
  /// and one of fixed shape may be given as its address.
  nb::list run(const nb::list& arrays, std::optional<int64_t> stream) {
    if (arrays.size() != types_.size())
      refuse("expected {} arrays, found {}", types_.size(), arrays.size());
    // Another thread that comes meanwhile makes its own.
    std::vector<DeviceArray> inputs = std::exchange(last_inputs_, {});
    inputs.resize(types_.size());
    for (std::size_t i = 0; const nb::handle given : arrays) {
      set(inputs[i], given, types_[i]);
      ++i;
    }
    std::vector<DeviceArray> values;
    {
      const ReleasedGil released;
      if (place_) place_->device()->queue().follow_all();
      values = model_.run_in_order(inputs, gpu_);
      if (place_ && stream) place_->device()->queue().precede(*stream);
    }
    for (std::size_t i = 0; const nb::handle given : arrays) {
      if (!is_address(given)) inputs[i] = {};  // it may hold the caller's array
      ++i;
    }
    last_inputs_ = std::move(inputs);
    nb::list results;
    for (const auto& [position, axes] : outputs_)
      results.append(adopt_(lend(values.at(position), axes, device_)));
    // Last, since it waits for the GPU. The caller could not be told of a failure later.
    const ReleasedGil released;
    for (const DeviceArray& value : values) {
      if (value.verdict) value.verdict->raise();
    }
    return results;
  }

 private:
  static bool is_address(nb::handle given) { return PyLong_CheckExact(given.ptr()); }

  /// Parameters lie where they did in the last run, and are left as they are.
  void set(DeviceArray& input, nb::handle given, const Array& type) const {
    if (!is_address(given)) {
      input = from_capsule(given);
      return;
    }
    const auto address = nb::cast<int64_t>(given);
    if (address == 0) refuse("expected an array with elements, found a null address");
    const int64_t before = input.device ? input.memory->address
                                        : reinterpret_cast<int64_t>(input.array.bytes().data());
    if (address != before) input = at(address, type);
  }

  DeviceArray from_capsule(nb::handle given) const {
    const auto array = nb::cast<Foreign>(given);
    if (!place_ || is_in_host_memory(array))
      return lazy::value_of(import_array(array, std::nullopt));
    const Extents extents(array.shape_ptr(), array.shape_ptr() + array.ndim());
    if (array.size() != 0 &&
        !is_dense(extents, Extents(array.stride_ptr(), array.stride_ptr() + array.ndim())))
      refuse("expected a C-contiguous array");
    return at(reinterpret_cast<int64_t>(array.data()),
              Array::absent(from_dlpack(array.dtype()), extents));
  }

  /// The order of the streams stands in for an event and an owner of its own.
  DeviceArray at(int64_t address, const Array& type) const {
    const int64_t bytes = byte_count(type.dtype(), type.extents());
    if (!place_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives it as a number
      auto* data = reinterpret_cast<void*>(address);
      return {Array(type.dtype(), type.extents(), Bytes::borrow(data, bytes, nullptr))};
    }
    auto memory = std::make_shared<Memory>();
    memory->address = address;
    memory->size = bytes;
    return {type, std::move(memory), place_->device().get()};
  }

  Model model_;
  std::string gpu_;
  Allocator* place_;
  DlpackDevice device_;
  nb::callable adopt_;
  std::vector<Array> types_;  // by input, where it is fixed
  std::vector<std::pair<std::size_t, Extents>> outputs_;
  std::vector<DeviceArray> last_inputs_;  // the GIL guards them
};

}  // namespace

void bind_runners(nb::module_& module) {
  module.def("_run_for_numpy", &run_for_numpy);
  nb::class_<CapsuleRunner>(module, "_CapsuleRunner")
      .def(nb::init<Model, const std::vector<CapsuleRunner::Wanted>&, std::string, nb::callable>())
      .def("run", &CapsuleRunner::run, "arrays"_a, "stream"_a.none(),
           nb::sig("def run(self, arrays: list[Any], stream: int | None) -> list[Any]"));
}

}  // namespace turnout::python

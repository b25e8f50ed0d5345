// Runs models on the arrays of NumPy and of PyTorch.
#include "base/strides.h"
#include "lazy/state.h"
#include "lazy/tenure.h"
#include "ops/arrays/strided.h"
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

/// Runs a model on DLPack capsules or addresses, and gives capsules. Nothing is copied, and the
/// streams of a GPU are ordered once for all arrays, which matters to a training step with hundreds
/// of them.
class CapsuleRunner {
 public:
  using Names = std::vector<std::string>;

  /// The outputs are on `gpu`, or on the host if that is empty.
  CapsuleRunner(Model model, Names inputs, Names outputs, std::string gpu)
      : model_(std::move(model)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        gpu_(std::move(gpu)),
        place_(gpu_.empty() ? nullptr : &lazy::place_of(gpu_)) {
    for (const auto& [name, type] : model_.inputs()) {
      Fixed& own = fixed_.emplace_back(Fixed{type.dtype});
      if (!is_static(type.shape)) continue;
      own.extents = evaluate(type.shape);
      own.strides = evaluate(dense_strides(type.shape));
    }
  }

  /// The run follows all work that the GPU has been given, and `stream` follows the run. So a dense
  /// array of fixed shape on that GPU need not be held, and may be given as its address.
  nb::list run(const nb::list& arrays, nb::handle stream) const {
    if (arrays.size() != inputs_.size())
      refuse("expected {} arrays, found {}", inputs_.size(), arrays.size());
    if (place_) place_->device()->queue().follow_all();
    NamedTensors tensors;
    for (const nb::handle given : arrays) {
      const std::string& name = inputs_[tensors.size()];
      if (place_ && PyLong_CheckExact(given.ptr())) {
        const auto& [dtype, extents, strides] = fixed_[tensors.size()];
        tensors.emplace(name, share_foreign(*place_, nb::cast<int64_t>(given), dtype, extents,
                                            strides, nullptr));
        continue;
      }
      const auto array = nb::cast<Foreign>(given);
      tensors.emplace(name, place_ && !is_in_host_memory(array)
                                ? import_from_gpu(array, *place_, false)
                                : import_array(array, std::nullopt));
    }
    {
      const ReleasedGil released;
      tensors = model_.run(tensors, gpu_);
    }
    const nb::int_ unordered(-1);
    nb::list capsules;
    for (const std::string& name : outputs_) {
      const Tensor& x = tensors.at(name);
      const nb::handle order = &name == &outputs_.back() ? stream : nb::handle(unordered);
      capsules.append(place_ ? export_on_gpu(x, order, false).first.attr("__dlpack__")()
                             : export_array<>(x.array()));
    }
    return capsules;
  }

 private:
  struct Fixed {
    DType dtype;
    Extents extents, strides;
  };

  std::vector<Fixed> fixed_;  // by input
  Model model_;
  Names inputs_;
  Names outputs_;
  std::string gpu_;
  Allocator* place_;
};

}  // namespace

void bind_runners(nb::module_& module) {
  module.def("_run_for_numpy", &run_for_numpy);
  nb::class_<CapsuleRunner>(module, "_CapsuleRunner")
      .def(nb::init<Model, CapsuleRunner::Names, CapsuleRunner::Names, std::string>())
      .def("run", &CapsuleRunner::run, "capsules"_a, "stream"_a.none(),
           nb::sig("def run(self, capsules: list[Any], stream: int | None) -> list[Any]"));
}

}  // namespace turnout::python

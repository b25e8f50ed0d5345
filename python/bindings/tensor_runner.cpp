// Runs a model on PyTorch's tensors. Nothing is copied, and the streams of a GPU are ordered once
// for all of them, which matters to a training step with hundreds.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <ranges>

#include "executor/verdict.h"
#include "lazy/state.h"
#include "python/bindings/exchange_table.h"
#include "python/bindings/models.h"

namespace turnout::python {
namespace {

using Described = nb::dlpack::dltensor;

/// Where an input or an output of the model is among the caller's tensors.
struct Slot {
  /// The position of a tensor, and its axes from the outermost in memory. With an offset, the array
  /// lies that many bytes into the tensor.
  using Given = std::tuple<std::size_t, Extents, std::optional<int64_t>>;

  Slot(const Given& given, const TensorType& declared)
      : position(std::get<0>(given)), order(std::get<1>(given)), offset(std::get<2>(given)) {
    if (offset) piece = Array::absent(declared.dtype, evaluate(declared.shape));
  }

  bool is_dense(const Described& x) const {
    if (x.ndim != std::ssize(order)) refuse("expected {} axes, found {}", order.size(), x.ndim);
    bool has_gaps = false;
    int64_t span = 1;
    for (const int64_t axis : std::views::reverse(order)) {
      has_gaps |= x.shape[axis] != 1 && x.strides[axis] != span;
      span *= x.shape[axis];
    }
    return !has_gaps || span == 0;
  }

  std::size_t position;
  Extents order;
  std::optional<int64_t> offset;
  Array piece;
};

class TensorRunner {
 public:
  /// An output, and for each axis that the caller wants, which of the output's it is.
  using Wanted = std::pair<std::string, Extents>;

  /// The outputs are on `gpu`, or on the host if that is empty. `copy_in_order` makes a tensor
  /// dense.
  TensorRunner(Model model, const std::vector<Slot::Given>& inputs,
               const std::vector<std::pair<std::string, Slot::Given>>& stored,
               const std::vector<Wanted>& wanted, std::string gpu, nb::handle tensor_type,
               nb::callable copy_in_order)
      : model_(std::move(model)),
        gpu_(std::move(gpu)),
        place_(gpu_.empty() ? nullptr : &lazy::place_of(gpu_)),
        device_(dlpack_device_named(gpu_)),
        table_(tensor_type),
        copy_in_order_(std::move(copy_in_order)) {
    for (const auto& [name, type] : model_.inputs())
      inputs_.emplace_back(inputs.at(inputs_.size()), type);
    const std::vector<Port> ports = model_.outputs();
    const auto number_of = [&](const std::string& name) -> std::size_t {
      return std::ranges::find(ports, name, &Port::name) - ports.begin();
    };
    for (const auto& [name, given] : stored)
      stored_.emplace_back(number_of(name), Slot(given, ports.at(number_of(name)).type));
    for (const auto& [name, axes] : wanted) returned_.emplace_back(number_of(name), axes);
  }

  /// The run follows all work that the GPU has been given, and `stream` follows the run. Without a
  /// GPU it ends before this returns. So no tensor need be held.
  ///
  /// With a `guard`, it does not wait to learn whether a check has failed. That gets a tensor of
  /// flags, and must make `stream` fail unless all are 0.
  nb::list run(const nb::tuple& tensors, std::optional<int64_t> stream,
               const std::optional<nb::callable>& guard) {
    // Another thread that comes meanwhile makes its own.
    Arrays arrays = std::exchange(last_, {});
    arrays.inputs.resize(inputs_.size());
    arrays.outputs.resize(stored_.empty() ? 0 : stored_.size() + returned_.size());
    nb::list copies;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Slot& slot = inputs_[i];
      Described x = table_.describe(tensors[slot.position]);
      if (!slot.is_dense(x)) {
        const nb::object copy = copy_in_order_(tensors[slot.position], slot.order);
        copies.append(copy);
        x = table_.describe(copy);
      }
      point(arrays.inputs[i], slot, x);
    }
    for (const auto& [number, slot] : stored_) {
      std::optional<DeviceArray>& output = arrays.outputs.at(number);
      point(output ? *output : output.emplace(), slot, table_.describe(tensors[slot.position]));
    }
    std::vector<DeviceArray> values;
    {
      const ReleasedGil released;
      if (place_) queue().follow_all();
      values = model_.run_in_order(arrays.inputs, arrays.outputs, gpu_);
      if (place_ && stream) queue().precede(*stream);
    }
    last_ = std::move(arrays);
    nb::list results;
    for (const auto& [number, axes] : returned_)
      results.append(table_.lend(values.at(number), axes, device_));
    // All results have the same one. The caller could not be told of a failure later.
    if (const Verdict::Pointer& verdict = values.at(0).verdict) {
      if (!guard || !stream || !hand_to(*guard, *verdict, *stream)) {
        const ReleasedGil released;
        verdict->raise();
      }
    }
    return results;
  }

 private:
  struct Arrays {
    std::vector<DeviceArray> inputs;
    std::vector<std::optional<DeviceArray>> outputs;
  };

  Queue& queue() const { return place_->device()->queue(); }

  /// False if the failure is known already.
  bool hand_to(const nb::callable& guard, Verdict& verdict, int64_t stream) const {
    Verdict::Flags flags;
    {
      const ReleasedGil released;
      verdict.add_flags(*place_->device(), flags);
    }
    if (flags.has_failed) return false;
    for (const DeviceArray& words : flags.open) guard(table_.lend(words, {0}, device_));
    const ReleasedGil released;
    // A later run would clear them.
    queue().follow(stream).then([kept = std::move(flags.open)] {});
    return true;
  }

  /// Parameters lie where they did in the last run, and are left as they are.
  void point(DeviceArray& array, const Slot& slot, const Described& x) const {
    const bool is_on_host = x.device.device_type == dlpack_host.first;
    if (!is_on_host && DlpackDevice(x.device.device_type, x.device.device_id) != device_)
      refuse("a tensor has moved to another device since the graph was compiled");
    std::byte* start = static_cast<std::byte*>(x.data) + x.byte_offset + slot.offset.value_or(0);
    const auto extent = [&](int64_t axis) { return x.shape[axis]; };
    const Array& known = array.array;
    if (start && start_of(array) == start && is_on_host == (array.device == nullptr) &&
        (slot.offset || (to_dlpack(known.dtype()) == x.dtype &&
                         std::ranges::equal(known.extents(), slot.order, {}, {}, extent))))
      return;
    const DType dtype = slot.offset ? slot.piece.dtype() : from_dlpack(x.dtype);
    Extents extents = slot.offset ? slot.piece.extents() : Extents();
    if (!slot.offset) std::ranges::transform(slot.order, std::back_inserter(extents), extent);
    const int64_t bytes = byte_count(dtype, extents);
    if (bytes != 0 && !x.data) refuse("expected a tensor with elements, found a null address");
    if (slot.offset && *slot.offset + bytes > x.shape[0])
      refuse("the saved tensors have only {} bytes", x.shape[0]);
    if (!is_on_host) {
      // The order of the streams stands in for an event and an owner of its own.
      auto memory = std::make_shared<Memory>();
      memory->address = reinterpret_cast<int64_t>(start);
      memory->size = bytes;
      array = {Array::absent(dtype, std::move(extents)), std::move(memory), place_->device().get()};
    } else if (place_ || bytes == 0) {
      // The upload may come after the tensor has died.
      array = {Array(dtype, std::move(extents))};
      std::copy_n(start, bytes, array.array.bytes().data());
    } else {
      array = {Array(dtype, std::move(extents), Bytes::borrow(start, bytes, nullptr))};
    }
  }

  Model model_;
  std::string gpu_;
  Allocator* place_;
  DlpackDevice device_;
  ExchangeTable table_;
  nb::callable copy_in_order_;
  std::vector<Slot> inputs_;
  std::vector<std::pair<std::size_t, Slot>> stored_;  // each with the number of its output
  std::vector<std::pair<std::size_t, Extents>> returned_;
  Arrays last_;  // the GIL guards them
};

}  // namespace

void bind_tensor_runner(nb::module_& module) {
  nb::class_<TensorRunner>(module, "_TensorRunner")
      .def(nb::init<Model, const std::vector<Slot::Given>&,
                    const std::vector<std::pair<std::string, Slot::Given>>&,
                    const std::vector<TensorRunner::Wanted>&, std::string, nb::handle,
                    nb::callable>())
      .def("run", &TensorRunner::run, "tensors"_a, "stream"_a.none(), "guard"_a.none(),
           nb::sig("def run(self, tensors: tuple[Any, ...], stream: int | None, guard: Any) -> "
                   "list[Any]"));
  module.def("_host_block", [](nb::handle tensor_type, int64_t bytes) {
    return ExchangeTable(tensor_type)
        .lend(lazy::place_of("cpu").allocate(DType::u8, {bytes}), {0}, dlpack_host);
  });
}

}  // namespace turnout::python

#include "executor/ports.h"

#include "backends/abi.h"
#include "base/required.h"

namespace turnout {
namespace {

void point(Memory& slot, const DeviceArray& array) {
  array.device ? slot.point_to(*array.memory) : slot.point_to(array.array.bytes());
}

/// Another library's array may begin anywhere.
bool suits_kernels(const DeviceArray& array) {
  return !array.device || array.memory->address % abi::buffer_alignment == 0;
}

int64_t bytes_of(const DeviceArray& array) {
  return byte_count(array.array.dtype(), array.array.extents());
}

}  // namespace

void choose_donors(const Plan& plan, const std::vector<bool>& donated, std::vector<int>& donors) {
  donors.assign(plan.outputs.size(), -1);
  if (donated.empty()) return;
  std::vector<bool> free = donated;
  for (const auto [input, output] : plan.donations) {
    if (!free.at(input) || donors[output] >= 0) continue;
    donors[output] = input;
    free[input] = false;
  }
}

Ports::Ports(const LoadedPlan& loaded)
    : loaded_(loaded),
      plan_(loaded.plan),
      inputs_(plan_.inputs.size()),
      outputs_(plan_.outputs.size()),
      output_extents_(plan_.outputs.size()) {
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    if (plan_.buffers[i].storage == Plan::Storage::input) input_buffers_.push_back(i);
    if (plan_.buffers[i].storage == Plan::Storage::output) output_buffers_.push_back(i);
  }
}

Allocator* Ports::allocator_on(int device) const {
  Allocator* given = options_->allocator;
  const Device* wanted = loaded_.devices[device].get();
  if (!given || !wanted) return nullptr;
  const Device& its = *given->device();
  const bool serves = &its == wanted || (device == 0 && its.target().backend == Backend::cpu);
  return serves ? given : Allocator::of(*wanted);
}

bool Ports::stay_on_gpu(const Route& route, const RunOptions& options) const {
  return std::ranges::all_of(output_buffers_, [&](int buffer) {
    const int i = plan_.buffers[buffer].source;
    const bool is_there = plan_.buffers[buffer].device == route.sole_gpu;
    const auto takes_over = [&](const Plan::Donation& pair) {
      return pair.output == i && !options.donated.empty() && options.donated[pair.input];
    };
    if (!is_there && (!route.downloads[i] || std::ranges::any_of(plan_.donations, takes_over)))
      return false;
    if (options.outputs.empty() || !options.outputs[i]) return is_there || options.keeps_outputs;
    return required(options.outputs[i]).device == gpu(route.sole_gpu);
  });
}

void Ports::open(const Route& route, std::span<const DeviceArray> inputs,
                 const RunOptions& options) {
  arguments_ = inputs;
  options_ = &options;
  if (!options.outputs.empty() && options.outputs.size() != outputs_.size()) {
    fail(ErrorCode::invalid_argument, "the plan has {} outputs, found arrays for {}",
         outputs_.size(), options.outputs.size());
  }
  whereabouts_.route = &route;
  whereabouts_.resident_inputs.assign(inputs_.size(), false);
  whereabouts_.resident_outputs.assign(outputs_.size(), false);
  results_.assign(outputs_.size(), {Array::absent(DType::f32, {})});  // which allocates nothing
  choose_donors(plan_, options.donated, whereabouts_.donors);
  for (const int buffer : input_buffers_)
    attach_input(buffer, inputs[plan_.buffers[buffer].source]);
}

void Ports::attach_input(int buffer, const DeviceArray& array) {
  const int input = plan_.buffers[buffer].source;
  int device = plan_.buffers[buffer].device;
  const Route& route = *whereabouts_.route;
  const bool is_donor = !options_->donated.empty() && options_->donated[input] &&
                        std::ranges::count(whereabouts_.donors, input) != 0;
  // To move an array that nothing reads would make the run wait for it.
  if (!route.buffers[buffer] && !is_donor) return;
  if (const Plan::Step* upload = route.uploads[input]) {
    const bool goes_ahead =
        !array.device && !is_donor && route.sole_gpu != 0 && allocator_on(upload->device);
    if (goes_ahead || array.device == gpu(upload->device)) {
      device = upload->device;
      whereabouts_.resident_inputs[input] = true;
      if (is_donor) std::ranges::replace(whereabouts_.donors, input, -1);
    }
    if (goes_ahead) return attach_upload(input, device, array.array);
  }
  if (array.device == gpu(device) && suits_kernels(array)) return point(inputs_[input], array);
  point(inputs_[input], moved(buffer, device, array));
}

/// The copy is queued apart from the plan's steps, so the host need not wait for it.
void Ports::attach_upload(int input, int device, const Array& array) {
  constexpr int64_t few_bytes = 1024;
  if (std::ssize(array.bytes()) > few_bytes) {
    point(inputs_[input], temporaries_.emplace_back(allocator_on(device)->upload(array)));
  } else {
    Mirror& mirror = mirrors_.try_emplace({input, device}, *gpu(device), few_bytes).first->second;
    inputs_[input].point_to(mirror.memory());
    if (!mirror.set(gpu(device)->queue(), array.bytes())) return;
  }
  loaded_.recorder.note_transfers(std::ssize(array.bytes()), 0);
}

const DeviceArray& Ports::moved(int buffer, int device, const DeviceArray& array) {
  if (device == 0) {
    loaded_.recorder.note_transfers(0, bytes_of(array));
    return temporaries_.emplace_back(DeviceArray{array.download()});
  }
  DeviceArray& copy = temporaries_.emplace_back(
      room_for(buffer, device, array.array.dtype(), array.array.extents()));
  deliver(array, copy);
  if (!allocator_on(device)) copy.ready.wait();  // the run has a queue of its own
  return copy;
}

DeviceArray Ports::room_for(int buffer, int device, DType dtype, const Extents& extents) {
  if (Allocator* allocator = allocator_on(device)) return allocator->allocate(dtype, extents);
  if (device == 0) return {loaded_.make_result(dtype, extents)};
  DeviceArray& known = stand_ins_[buffer];
  if (known.device == gpu(device) && known.array.extents() == extents) return known;
  known = {};
  return known = {Array::absent(dtype, extents),
                  loaded_.allocate(device, std::max<int64_t>(byte_count(dtype, extents), 1)),
                  gpu(device)};
}

void Ports::make_outputs(const Plan::Step* binder, const SymbolValues& symbols,
                         bool sizes_are_new) {
  for (const int buffer : output_buffers_) {
    const int i = plan_.buffers[buffer].source;
    std::optional<Extents>& known = output_extents_[i];
    if (sizes_are_new && !binder) known.reset();
    if (whereabouts_.route->binders[buffer] != binder) continue;
    if (binder || !known) known = evaluate(plan_.outputs[i].type.shape, symbols);
    make_output(buffer, *known);
  }
}

void Ports::make_output(int buffer, Extents extents) {
  const int i = plan_.buffers[buffer].source;
  const Port& port = plan_.outputs[i];
  const DType dtype = port.type.dtype;
  DeviceArray& result = results_[i];
  if (const int donor = whereabouts_.donors[i]; donor >= 0) {
    if (arguments_[donor].device == gpu(plan_.buffers[buffer].device)) {
      result = arguments_[donor].viewed_as(dtype, std::move(extents));
      return;
    }
    whereabouts_.donors[i] = -1;
  }
  int device = plan_.buffers[buffer].device;
  if (!options_->outputs.empty() && options_->outputs[i]) {
    result = required(options_->outputs[i]);
    if (result.array.dtype() != dtype || result.array.extents() != extents) {
      fail(ErrorCode::invalid_argument, "output '{}' is {}, but the array for it is {}", port.name,
           to_string(TensorType{dtype, to_shape(extents)}), to_string(result.array.type()));
    }
  } else if (options_->keeps_outputs) {
    result = options_->allocator->allocate(dtype, std::move(extents));
  } else {
    result = room_for(buffer, allocator_on(device) ? device : 0, dtype, extents);
  }
  const Plan::Step* download = whereabouts_.route->downloads[i];
  if (download && result.device == gpu(download->device)) {
    device = download->device;
    whereabouts_.resident_outputs[i] = true;
  }
  if (result.device == gpu(device) && suits_kernels(result)) return point(outputs_[i], result);
  std::erase_if(undelivered_, [&](const auto& earlier) { return earlier.first == i; });
  undelivered_.emplace_back(i, room_for(buffer, device, dtype, result.array.extents()));
  point(outputs_[i], undelivered_.back().second);
}

/// Copies the elements of `computed` to `result`.
void Ports::deliver(const DeviceArray& computed, DeviceArray& result) const {
  const int64_t bytes = bytes_of(computed);
  if (bytes == 0) return;
  if (result.device && result.device == computed.device) {
    result.ready =
        result.device->queue().copy({result.memory.get()}, {computed.memory.get()}, bytes);
  } else if (result.device) {
    result.ready =
        result.device->queue().upload({result.memory.get()}, computed.download().bytes());
    loaded_.recorder.note_transfers(bytes, 0);
  } else {
    computed.device->download(*computed.memory, result.array.bytes());
    loaded_.recorder.note_transfers(0, bytes);
  }
}

std::vector<DeviceArray> Ports::take_results() {
  for (const auto& [i, computed] : undelivered_) deliver(computed, results_[i]);
  return std::exchange(results_, {});
}

void Ports::close() {
  results_.clear();
  temporaries_.clear();
  undelivered_.clear();
}

const Memory* Ports::memory_of(int buffer) const {
  const Plan::Buffer& entry = plan_.buffers[buffer];
  if (entry.storage == Plan::Storage::input) return &inputs_[entry.source];
  if (entry.storage == Plan::Storage::output) {
    // One Memory for both, or their hazards would be missed.
    const int donor = whereabouts_.donors[entry.source];
    return donor >= 0 ? &inputs_[donor] : &outputs_[entry.source];
  }
  const Route& route = *whereabouts_.route;
  const int port = route.copied_ports[buffer];
  if (port == Route::no_port) return nullptr;
  if (port >= 0) return whereabouts_.resident_inputs[port] ? &inputs_[port] : nullptr;
  return whereabouts_.resident_outputs[~port] ? &outputs_[~port] : nullptr;
}

}  // namespace turnout

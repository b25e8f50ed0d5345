#include "lazy/residence.h"

#include <algorithm>
#include <mutex>

#include "executor/allocator.h"
#include "lazy/placement.h"
#include "lazy/telemetry.h"

namespace turnout::lazy {
namespace {

/// The tensors that have had a copy.
struct Owners {
  Mutex mutex;
  std::vector<std::weak_ptr<State>> states;
};

Owners& owners() {
  static auto* const all = new Owners;
  return *all;
}

/// Call it under the state's mutex.
const DeviceArray* find_copy(const State& state, const Device* holder) {
  if (!state.residence) return nullptr;
  const auto found = std::ranges::find(state.residence->copies, holder, &DeviceArray::device);
  return found == state.residence->copies.end() ? nullptr : &*found;
}

std::optional<DeviceArray> copy_at(const State& state, const Device* holder) {
  const std::scoped_lock lock(state.mutex);
  const DeviceArray* const copy = find_copy(state, holder);
  return copy ? std::optional(*copy) : std::nullopt;
}

void keep_copy(const std::shared_ptr<State>& state, const DeviceArray& copy) {
  {
    const std::scoped_lock lock(state->mutex);
    if (find_copy(*state, copy.device)) return;  // another thread was faster
    if (!state->residence) state->residence = std::make_shared<Residence>();
    state->residence->copies.push_back(copy);
  }
  const std::scoped_lock lock(owners().mutex);
  std::vector<std::weak_ptr<State>>& states = owners().states;
  if (states.size() == states.capacity()) {
    std::erase_if(states, [](const auto& owner) { return owner.expired(); });
    states.reserve(2 * states.size());
  }
  states.push_back(state);
}

}  // namespace

Device* holder_of(const Allocator& place) {
  return place.device()->target().backend == Backend::cpu ? nullptr : place.device().get();
}

Array download(const DeviceArray& value) {
  Array array = value.download();
  if (value.device) count_transfers(0, static_cast<int64_t>(array.bytes().size()));
  return array;
}

DeviceArray upload(const Array& array, Allocator& place) {
  DeviceArray value = place.upload(array);
  if (value.device) count_transfers(static_cast<int64_t>(array.bytes().size()), 0);
  return value;
}

DeviceArray moved(const DeviceArray& value, Allocator& place) {
  Device& device = *place.device();
  const Target& target = device.target();
  const int64_t bytes = byte_count(value.array.dtype(), value.array.extents());
  if (!value.device || value.device->target().backend != target.backend ||
      !target.descriptor().copies_between_peers || bytes == 0)
    return upload(download(value), place);
  value.wait();
  device.reach(*value.device);
  DeviceArray copy = place.allocate(value.array.dtype(), value.array.extents());
  device.run(*device.record(
      {{.kind = CommandKind::copy,
        .arguments = {{value.memory.get()}, {copy.memory.get()}, {nullptr, bytes}}}}));
  return copy;
}

void note_read(const State& state) {
  if (!state.settings) return;
  const std::scoped_lock lock(state.mutex);
  if (state.residence && state.residence->source)
    state.residence->source->note_read(bytes_of(state));
}

Array read_on_host(const Tensor& tensor) {
  note_read(*tensor.state());
  return download(value_of(tensor));  // never a kept copy, which the caller may write to
}

bool is_fresh(const State& state) { return state.value && !state.value->memory && !state.was_used; }

bool is_passed_from_host(const State& state) {
  constexpr int64_t most_bytes = 256 << 10;
  return state.value && !state.value->device && is_fresh(state) && bytes_of(state) <= most_bytes;
}

bool lies_at(const State& state, const Allocator& place) {
  if (!state.value || state.value->device == holder_of(place)) return true;
  const std::scoped_lock lock(state.mutex);
  return find_copy(state, holder_of(place)) != nullptr;
}

bool owns_array_at(const State& state, const Allocator& place) {
  if (!state.value) return false;
  if (state.value->device == holder_of(place)) return state.value->is_sole_owner();
  const std::scoped_lock lock(state.mutex);
  const DeviceArray* const copy = find_copy(state, holder_of(place));
  return copy && copy->is_sole_owner();
}

DeviceArray value_for(const Tensor& tensor, Allocator& place, bool keeps) {
  const State& state = *tensor.state();
  DeviceArray value = value_of(tensor);
  if (value.device == holder_of(place)) return value;
  if (std::optional<DeviceArray> copy = copy_at(state, holder_of(place))) return std::move(*copy);
  if (!keeps || is_passed_from_host(state)) return value;
  value = moved(value, place);
  keep_copy(tensor.state(), value);
  return value;
}

bool drop_copies() {
  std::vector<std::weak_ptr<State>> states;
  {
    const std::scoped_lock lock(owners().mutex);
    states.swap(owners().states);
  }
  bool has_dropped = false;
  for (const std::weak_ptr<State>& owner : states) {
    const Idle idle;  // this may be the last reference to borrowed memory
    const std::shared_ptr<State> state = owner.lock();
    if (!state) continue;
    const std::scoped_lock lock(state->mutex);
    if (state->residence) has_dropped |= !std::exchange(state->residence->copies, {}).empty();
  }
  return has_dropped;
}

}  // namespace turnout::lazy

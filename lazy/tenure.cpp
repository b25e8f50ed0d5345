#include "lazy/tenure.h"

#include <mutex>

#include "lazy/residence.h"

namespace turnout::lazy {
namespace {

struct SharedMemory {
  Mutex mutex;
  std::multiset<const void*> starts;

  /// Never destroyed, since tensors may outlast the exit.
  static SharedMemory& get() {
    static auto* const only = new SharedMemory;
    return *only;
  }

  bool has(const void* data) {
    const std::scoped_lock lock(mutex);
    return starts.contains(data);
  }
};

}  // namespace

Tenure::~Tenure() {
  for (const auto& ending : endings_) ending();
}

std::shared_ptr<Tenure> Tenure::of(State& state) {
  if (!state.value || state.value->device || state.value->verdict ||
      SharedMemory::get().has(state.value->array.bytes().data()))
    return nullptr;
  const std::scoped_lock lock(state.mutex);
  if (!state.residence) state.residence = std::make_shared<Residence>();
  std::shared_ptr<Tenure> known = state.residence->tenure;
  if (!known) state.residence->tenure = std::make_shared<Tenure>();
  return known;
}

void Tenure::at_end(std::function<void()> ending) {
  const std::scoped_lock lock(mutex_);
  endings_.push_back(std::move(ending));
}

std::shared_ptr<void> shared_with_others(const void* data, int64_t bytes,
                                         std::shared_ptr<void> owner) {
  if (bytes < least_weight_bytes) return owner;
  SharedMemory& shared = SharedMemory::get();
  const std::scoped_lock lock(shared.mutex);
  return {nullptr, [&shared, entry = shared.starts.insert(data), owner = std::move(owner)](void*) {
            const std::scoped_lock again(shared.mutex);
            shared.starts.erase(entry);
          }};
}

}  // namespace turnout::lazy

#include "runtime/stream.h"

#include "base/strides.h"
#include "runtime/exchange.h"

namespace turnout::runtime {
namespace {

bool overlap(const DeviceArray& a, const DeviceArray& b) {
  const auto range_of = [](const DeviceArray& value) {
    const int64_t first = value.device ? value.memory->address
                                       : reinterpret_cast<int64_t>(value.array.bytes().data());
    return std::pair(first, first + byte_count(value.array.dtype(), value.array.extents()));
  };
  const auto [a_first, a_end] = range_of(a);
  const auto [b_first, b_end] = range_of(b);
  return a.device == b.device && std::max(a_first, b_first) < std::min(a_end, b_end);
}

}  // namespace

Allocator& QueuedRuns::allocator_on(const std::shared_ptr<Device>& device) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Allocator>& allocator = allocators_[device.get()];
  if (!allocator) allocator = std::make_shared<Allocator>(device);
  return *allocator;
}

void QueuedRuns::add(std::span<const DeviceArray> results) {
  const std::scoped_lock lock(mutex_);
  drop_settled();
  for (const DeviceArray& result : results) {
    if (result.verdict && (verdicts_.empty() || verdicts_.back() != result.verdict))
      verdicts_.push_back(result.verdict);
  }
}

void QueuedRuns::drop_settled() {
  for (; !verdicts_.empty() && !verdicts_.front()->is_open(); verdicts_.pop_front()) {
    try {
      verdicts_.front()->raise();
    } catch (const Error&) {
      if (!failure_) failure_ = std::current_exception();
    }
  }
}

void QueuedRuns::finish() {
  std::unique_lock lock(mutex_);
  const auto allocators = allocators_;
  const auto verdicts = verdicts_;
  lock.unlock();
  for (const auto& entry : allocators) entry.second->device()->queue().last().wait();
  for (const Verdict::Pointer& verdict : verdicts) verdict->has_failed();
  lock.lock();
  drop_settled();
  if (failure_) std::rethrow_exception(std::exchange(failure_, {}));
}

Stream::~Stream() {
  if (gpu_ && !is_handed_over_) Awaited::wait_quietly(gpu_->queue().last());
}

void Stream::meet(const DLDevice& place) {
  const auto is_there = [&](const std::shared_ptr<Device>& device) {
    if (!device) return false;
    const BackendDescriptor& backend = device->target().descriptor();
    return backend.dlpack_device != 0 &&
           std::cmp_equal(backend.dlpack_device, +place.device_type) &&
           device->info().name == fmt::format("{}:{}", backend.name, place.device_id);
  };
  const auto found = std::ranges::find_if(program_.devices(), is_there);
  if (found == program_.devices().end()) {
    fail(ErrorCode::unsupported,
         "expected host memory or a CUDA device of the program, found DLPack device type {}, "
         "number {}",
         static_cast<int>(place.device_type), place.device_id);
  }
  if (gpu_ == *found) return;
  if (gpu_) {
    fail(ErrorCode::invalid_argument, "it is on {}, but another tensor is on {}",
         (*found)->info().name, gpu_->info().name);
  }
  (*found)->queue().follow(handle_);
  gpu_ = *found;
}

DeviceArray Stream::borrow(const DLTensor& tensor) {
  if (is_on_host(tensor)) return {import_tensor(tensor)};
  meet(tensor.device);
  const Array type = type_of(tensor);
  const auto address =
      reinterpret_cast<int64_t>(tensor.data) + static_cast<int64_t>(tensor.byte_offset);
  if (type.size() == 0 || is_row_major(tensor))
    return DeviceArray::foreign(*gpu_, address, type.dtype(), type.extents(), nullptr);
  // A plan has no kernel to put the elements in order, so the host does.
  const Extents strides(tensor.strides, tensor.strides + tensor.ndim);
  const auto [before, after] = reach_of(type.extents(), strides);
  const Array span = DeviceArray::foreign(*gpu_, address - (before * byte_width(type.dtype())),
                                          type.dtype(), {before + 1 + after}, nullptr)
                         .download();
  const Array dense(type.dtype(), type.extents());
  copy_strided(dense.bytes().data(), span, type.extents(), strides, before);
  return {dense};
}

DeviceArray Stream::input(const DLTensor& tensor) { return seen_.emplace_back(borrow(tensor)); }

DeviceArray Stream::output(const DLTensor& tensor) {
  if (type_of(tensor).size() != 0 && !is_row_major(tensor))
    fail(ErrorCode::unsupported, "it must be row-major");
  DeviceArray value = borrow(tensor);
  if (std::ranges::any_of(seen_, [&](const DeviceArray& other) { return overlap(value, other); }))
    fail(ErrorCode::invalid_argument, "it overlaps another tensor of the run");
  return seen_.emplace_back(std::move(value));
}

void Stream::hand_over() {
  if (gpu_) gpu_->queue().precede(handle_);
  is_handed_over_ = true;
}

}  // namespace turnout::runtime

#include "executor/device_array.h"

#include <bit>

#include "backends/abi.h"

namespace turnout {
namespace {

/// Eight sizes to each doubling, so that similar arrays can use each other's blocks.
int64_t block_size(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  const int64_t unit = std::max(step, abi::buffer_alignment);
  return checked_multiply(((std::max<int64_t>(bytes, 1) - 1) / unit) + 1, unit);
}

}  // namespace

Array DeviceArray::download() const {
  if (!device) return array;
  Array copy(array.dtype(), array.extents());
  device->download(*memory, copy.bytes());
  return copy;
}

DeviceArray DeviceArray::viewed_as(DType dtype, Extents extents) const {
  if (device) return {Array::absent(dtype, std::move(extents)), memory, device};
  return {Array(dtype, std::move(extents), array.bytes()), memory};
}

DeviceArray Allocator::allocate(DType dtype, Extents extents) {
  const int64_t bytes = byte_count(dtype, extents);
  std::shared_ptr<Memory> memory(
      take(block_size(bytes)).release(), [self = shared_from_this()](Memory* block) {
        const std::scoped_lock lock(self->mutex_);
        self->used_bytes_ -= block->size;
        self->cached_bytes_ += block->size;
        self->cached_.emplace(std::pair(block->size, block->address), block);
      });
  if (device_->target().backend == Backend::cpu)
    return {Array(dtype, std::move(extents), Bytes::borrow(memory->host, bytes, memory)), memory};
  return {Array::absent(dtype, std::move(extents)), std::move(memory), device_.get()};
}

DeviceArray Allocator::upload(const Array& array) {
  if (device_->target().backend == Backend::cpu) return {array};
  DeviceArray copy = allocate(array.dtype(), array.extents());
  device_->upload(*copy.memory, 0, array.bytes());
  return copy;
}

std::unique_ptr<Memory> Allocator::take(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Memory> block;
  if (const auto found = cached_.lower_bound({bytes, INT64_MIN});
      found != cached_.end() && found->first.first == bytes) {
    block = std::move(cached_.extract(found).mapped());
    cached_bytes_ -= bytes;
  } else {
    if (bytes > limit_ - used_bytes_) {
      fail(ErrorCode::out_of_memory,
           "{} more bytes on {} would exceed its limit of {}, with {} in use", bytes,
           device_->info().name, limit_, used_bytes_);
    }
    // Ever new sizes would otherwise fill the cache with blocks that nothing fits.
    if (cached_bytes_ > std::min(limit_ - used_bytes_ - bytes, 2 * peak_bytes_)) drop_cached();
    try {
      block = device_->allocate(bytes, Access::device_only);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      drop_cached();
      block = device_->allocate(bytes, Access::device_only);
    }
  }
  used_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return block;
}

void Allocator::drop_cached() {
  cached_.clear();
  cached_bytes_ = 0;
}

void Allocator::set_limit(int64_t bytes) {
  if (bytes < 0)
    fail(ErrorCode::invalid_argument, "a memory limit cannot be negative, found {}", bytes);
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  drop_cached();
}

void Allocator::release_cached() {
  const std::scoped_lock lock(mutex_);
  drop_cached();
}

std::pair<int64_t, int64_t> Allocator::use() const {
  const std::scoped_lock lock(mutex_);
  return {used_bytes_, cached_bytes_};
}

}  // namespace turnout

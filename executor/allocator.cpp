#include "executor/allocator.h"

#include <bit>

#include "backends/abi.h"

namespace turnout {
namespace {

/// Eight sizes to each doubling, so that similar arrays can use each other's blocks.
int64_t block_size(int64_t bytes, const Device& device) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  const int64_t unit = std::max(step, abi::buffer_alignment);
  const int64_t rounded = checked_multiply(((std::max<int64_t>(bytes, 1) - 1) / unit) + 1, unit);
  return std::min(rounded, std::max(bytes, device.target().limits.max_block_bytes));
}

}  // namespace

Allocator::Allocator(std::shared_ptr<Device> device, Access access)
    : device_(std::move(device)),
      access_(access),
      is_host_(device_->target().backend == Backend::cpu) {
  if (is_host_) small_.for_each([](auto& count) { count = std::make_shared<Count>(); });
}

Allocator::~Allocator() {
  drop(std::move(cached_));
  drop(std::move(scratch_));
}

DeviceArray Allocator::allocate(DType dtype, Extents extents) {
  const int64_t bytes = byte_count(dtype, extents);
  std::shared_ptr<Memory> memory = take(block_size(bytes, *device_), false);
  if (is_host_)
    return {Array(dtype, std::move(extents), Bytes::borrow(memory->host, bytes, memory)), memory};
  return {Array::absent(dtype, std::move(extents)), std::move(memory), device_.get()};
}

DeviceArray Allocator::upload(const Array& array) {
  if (is_host_) return {array};
  DeviceArray copy = allocate(array.dtype(), array.extents());
  copy.ready = device_->queue().upload({copy.memory.get()}, array.bytes());
  return copy;
}

std::shared_ptr<Memory> Allocator::borrow(int64_t bytes) {
  return take(block_size(bytes, *device_), true);
}

/// `malloc` keeps such blocks for each thread, so that threads share no lock.
std::shared_ptr<Memory> Allocator::take_small(int64_t bytes) {
  struct Small : Memory {
    Small(int64_t bytes, std::shared_ptr<Count> count) : count(std::move(count)) {
      constexpr std::size_t cache_line = 64;
      std::size_t space = bytes + cache_line;
      storage = std::make_unique_for_overwrite<std::byte[]>(space);  // NOLINT(*-c-arrays)
      void* start = storage.get();
      host = static_cast<std::byte*>(std::align(cache_line, bytes, start, space));
      address = reinterpret_cast<int64_t>(host);
      size = bytes;
      this->count->bytes += size;
    }
    ~Small() override { count->bytes -= size; }

    std::shared_ptr<Count> count;
    std::unique_ptr<std::byte[]> storage;  // NOLINT(*-c-arrays)
  };
  return std::make_shared<Small>(bytes, small_.own());
}

int64_t Allocator::small_bytes() const {
  int64_t total = 0;
  if (is_host_) small_.for_each([&](const auto& count) { total += count->bytes; });
  return total;
}

std::shared_ptr<Memory> Allocator::take(int64_t bytes, bool is_scratch) {
  constexpr int64_t largest_small = 32 << 10;
  if (is_host_ && bytes <= largest_small && limit_ == INT64_MAX) return take_small(bytes);
  std::unique_lock lock(mutex_);
  Blocks& idle = is_scratch ? scratch_ : cached_;
  std::unique_ptr<Memory> block;
  // Under a limit, a block that is larger than needed might leave no room for the results.
  if (const auto found = idle.lower_bound({bytes, INT64_MIN});
      found != idle.end() && (found->first.first == bytes || (is_scratch && limit_ == INT64_MAX))) {
    block = std::move(idle.extract(found).mapped());
    (is_scratch ? scratch_bytes_ : cached_bytes_) -= block->size;
    used_bytes_ += block->size;
  } else {
    block = make(bytes, is_scratch, lock);
  }
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  lock.unlock();
  return {block.release(), [self = shared_from_this(), is_scratch](Memory* dead) {
            const std::scoped_lock guard(self->mutex_);
            self->used_bytes_ -= dead->size;
            (is_scratch ? self->scratch_bytes_ : self->cached_bytes_) += dead->size;
            (is_scratch ? self->scratch_ : self->cached_)
                .emplace(std::pair(dead->size, dead->address), dead);
          }};
}

/// It lets go of `lock` meanwhile, since a driver may take long.
std::unique_ptr<Memory> Allocator::make(int64_t bytes, bool is_scratch,
                                        std::unique_lock<Mutex>& lock) {
  const int64_t used = used_bytes_ + small_bytes();
  const int64_t room = limit_ - used - bytes;
  if (room < 0) {
    fail(ErrorCode::out_of_memory,
         "{} more bytes on {} would exceed its limit of {}, with {} in use", bytes,
         device_->info().name, limit_.load(), used);
  }
  Blocks dropped;
  if (is_scratch && !scratch_.empty()) {  // the new block takes its place
    scratch_bytes_ -= scratch_.rbegin()->first.first;
    dropped.insert(scratch_.extract(std::prev(scratch_.end())));
  }
  // Ever new sizes would otherwise fill the cache with blocks that nothing fits.
  if (cached_bytes_ > std::min(room - scratch_bytes_, 2 * peak_bytes_)) {
    dropped.merge(cached_);
    cached_bytes_ = 0;
  }
  if (scratch_bytes_ > room) {
    dropped.merge(scratch_);
    scratch_bytes_ = 0;
  }
  used_bytes_ += bytes;
  lock.unlock();
  std::unique_ptr<Memory> block;
  try {
    drop(std::move(dropped));
    try {
      block = device_->allocate(bytes, access_);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory || device_->cache() == this) throw;
      release_cached();
      block = device_->allocate(bytes, access_);
    }
  } catch (...) {
    lock.lock();
    used_bytes_ -= bytes;
    throw;
  }
  lock.lock();
  return block;
}

void Allocator::drop(Blocks blocks) const {
  if (!blocks.empty() && access_ == Access::device_only)
    Awaited::wait_quietly(device_->queue().last());
  blocks.clear();
}

void Allocator::set_limit(int64_t bytes) {
  if (bytes < 0)
    fail(ErrorCode::invalid_argument, "a memory limit cannot be negative, found {}", bytes);
  limit_ = bytes;
  release_cached();
}

void Allocator::release_cached() {
  Awaited::wait_quietly(device_->queue().last());  // finished work lets go of what it held
  device_->queue().release_staging();
  std::unique_lock lock(mutex_);
  Blocks dropped = std::exchange(cached_, {});
  dropped.merge(scratch_);
  cached_bytes_ = scratch_bytes_ = 0;
  lock.unlock();
  drop(std::move(dropped));
}

std::pair<int64_t, int64_t> Allocator::use() const {
  const std::scoped_lock lock(mutex_);
  return {used_bytes_ + small_bytes(), cached_bytes_ + scratch_bytes_};
}

}  // namespace turnout

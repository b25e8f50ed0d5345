#include "backends/queue.h"

#include <bit>
#include <cstring>

#include "backends/device.h"
#include "backends/inheritance.h"
#include "base/parallel.h"

namespace turnout {
namespace {

constexpr int64_t least_piece_nanoseconds = 50'000;
constexpr int64_t most_submissions_a_piece = 16;

[[noreturn]] void refuse_streams(const Device& device) {
  fail(ErrorCode::unsupported, "{} shares no streams with other libraries", device.info().name);
}

}  // namespace

void copy_bytes(std::byte* destination, const std::byte* source, int64_t bytes) {
  constexpr int64_t piece = 1 << 20;
  parallel_for((bytes + piece - 1) / piece, [&](std::size_t number) {
    const int64_t first = static_cast<int64_t>(number) * piece;
    std::memcpy(destination + first, source + first, std::min(piece, bytes - first));
  });
}

void Queue::refuse_in_child() const { refuse_if_inherited(device_.target().backend); }

Event Queue::submit(Recording& recording, const Borrow& borrow) {
  return enqueue(recording.nanoseconds, [&] { recording.start(*this, borrow); });
}

Event Queue::count(int64_t nanoseconds, std::unique_lock<Mutex>& lock) {
  const Event end{this, ++given_};
  piece_nanoseconds_ += std::max(nanoseconds, (least_piece_nanoseconds / most_submissions_a_piece));
  if (piece_nanoseconds_ < least_piece_nanoseconds) return end;
  piece_nanoseconds_ = 0;
  mark(end.position);
  piece_ends_.push_back(end.position);
  Event oldest;
  if (piece_ends_.size() > most_pieces_ahead) {
    oldest = {this, piece_ends_.front()};
    piece_ends_.pop_front();
  }
  lock.unlock();
  Awaited::wait_quietly(oldest);
  return end;
}

Event Queue::copy(const Word& destination, const Word& source, int64_t bytes) {
  const auto nanoseconds = static_cast<int64_t>(1e9 * static_cast<double>(bytes) /
                                                device_.target().rates.link_bytes_per_second);
  const std::shared_ptr<Recording> recording =
      device_.record({{.kind = CommandKind::copy,
                       .arguments = {source, destination, {nullptr, bytes}},
                       .nanoseconds = nanoseconds}});
  const Event end = submit(*recording, {});
  end.then([recording] {});
  return end;
}

Event Queue::upload(const Word& destination, const Bytes& source) {
  Event end;
  in_parts(source, [&](int64_t done, const Bytes& part) {
    const std::shared_ptr<Memory> staging = stage(std::ssize(part));
    copy_bytes(staging->host, part.data(), std::ssize(part));
    end = copy({destination.memory, destination.value + done}, {staging.get()}, std::ssize(part));
    end.then([staging] {});
  });
  return end;
}

std::shared_ptr<Memory> Queue::stage(int64_t bytes) {
  refuse_in_child();
  return {take_staging(bytes).release(), [this](Memory* block) {
            const std::scoped_lock lock(staging_mutex_);
            idle_staging_.emplace(block->size, block);
          }};
}

/// The bound on the work ahead also bounds how many blocks there are of each size.
std::unique_ptr<Memory> Queue::take_staging(int64_t bytes) {
  constexpr uint64_t smallest = 4096;
  const auto size = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, smallest)));
  for (const bool asks : {false, true}) {
    if (asks) poll();
    const std::scoped_lock lock(staging_mutex_);
    if (auto idle = idle_staging_.extract(size)) return std::move(idle.mapped());
  }
  return device_.allocate(size, Access::host_too);
}

void Queue::release_staging() {
  decltype(idle_staging_) idle;
  const std::scoped_lock lock(staging_mutex_);
  idle.swap(idle_staging_);
}

int64_t Queue::stream() const { refuse_streams(device_); }
Event Queue::follow(int64_t /*stream*/) { refuse_streams(device_); }
void Queue::precede(int64_t /*stream*/) { refuse_streams(device_); }

}  // namespace turnout

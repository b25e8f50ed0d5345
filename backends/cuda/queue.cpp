#include "backends/cuda/queue.h"

#include "backends/cuda/library_call.h"

namespace turnout::cuda {
namespace {

void create_event(Owned& event) {
  constexpr unsigned without_timing = 2;
  check(driver().create_event(event.receive(), without_timing), "create an event");
}

bool is_done(Status status) {
  constexpr Status not_ready = 600;
  if (status != not_ready) check(status, "run its work");
  return status == 0;
}

}  // namespace

CudaQueue::CudaQueue(Device& device, Handle context) : Queue(device), context_(context) {
  enter(context_);
  create_stream(stream_);
  create_event(between_streams_);
}

CudaQueue::~CudaQueue() {
  Awaited::wait_quietly(last());
  enter_quietly(context_);
}

void CudaQueue::get_ready() {
  enter(context_);
  if (!must_follow_all_ || !must_follow_all_.exchange(false)) return;
  const SynchronizingCall call;
  if (!driver().record_context_event) return check(driver().synchronize_context(), "run its work");
  check(driver().record_context_event(context_, between_streams_), "wait for other streams");
  check(driver().wait_for_event(stream_, between_streams_, 0), "wait for other streams");
}

Event CudaQueue::submit(Recording& recording, const Borrow& borrow) {
  return enqueue(recording.nanoseconds, [&] {
    get_ready();
    recording.start(*this, borrow);
  });
}

Event CudaQueue::upload(const Word& destination, const Bytes& source) {
  // The driver takes so few bytes along with the command. It would read pinned memory only later.
  constexpr std::size_t few_bytes = 16 << 10;
  if (source.size() > few_bytes) return Queue::upload(destination, source);
  std::array<std::byte, few_bytes> unpinned;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::copy_n(source.data(), source.size(), unpinned.begin());
  return enqueue(0, [&] {
    get_ready();
    check(driver().upload(destination.resolve(), unpinned.data(), source.size(), stream_),
          "copy memory");
  });
}

void CudaQueue::order(Handle first, Handle then) {
  if (first == then) return;
  check(driver().record_event(between_streams_, first, 0), "order two streams");
  check(driver().wait_for_event(then, between_streams_, 0), "order two streams");
}

Event CudaQueue::follow(int64_t stream) {
  return enqueue(0, [&] {
    enter(context_);
    order(as_pointer(stream), stream_);
  });
}

void CudaQueue::precede(int64_t stream) {
  enqueue(0, [&] {
    enter(context_);
    order(stream_, as_pointer(stream));
  });
}

void CudaQueue::mark(int64_t position) {
  const std::scoped_lock lock(marks_mutex_);
  if (spare_markers_.empty()) {
    const auto made = std::make_shared<Owned>(driver().destroy_event);
    create_event(*made);
    spare_markers_.push_back(made);
  }
  check(driver().record_event(*spare_markers_.back(), stream_, 0), "run its work");
  marks_.emplace(position, std::move(spare_markers_.back()));
  spare_markers_.pop_back();
}

int64_t CudaQueue::progress(int64_t wanted, bool waits) {
  enter(context_);
  int64_t reached = given_;
  std::unique_lock lock(marks_mutex_);
  if (waits) {
    const auto next = marks_.lower_bound(wanted);
    const Marker marker = next == marks_.end() ? nullptr : next->second;
    if (marker) reached = next->first;
    lock.unlock();
    is_done(marker ? driver().synchronize_event(*marker) : driver().synchronize(stream_));
    lock.lock();
  } else if (!is_done(driver().query_stream(stream_))) {
    reached = 0;
    for (const auto& [position, marker] : marks_) {
      if (!is_done(driver().query_event(*marker))) break;
      reached = position;
    }
  }
  while (!marks_.empty() && marks_.begin()->first <= reached) {
    Marker marker = std::move(marks_.extract(marks_.begin()).mapped());
    // Another thread may still be about to wait for it.
    if (marker.use_count() == 1) spare_markers_.push_back(std::move(marker));
  }
  return reached;
}

void CudaQueue::drain() noexcept { driver().synchronize(stream_); }

}  // namespace turnout::cuda

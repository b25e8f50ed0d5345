#pragma once

#include <deque>
#include <mutex>

#include "backends/command.h"
#include "backends/timeline.h"

namespace turnout {

class Device;

/// A device's work, done in the order in which it is given. Several threads may give some. Giving
/// returns at once, unless the host is already far ahead.
class Queue : public Timeline {
 public:
  /// Each of these pieces is 50 µs of predicted work or more, or 16 shorter submissions.
  static constexpr std::size_t most_pieces_ahead = 8;

  explicit Queue(Device& device) : device_(device) {}
  ~Queue() override { drop_actions(); }  // of a lost device; they may hold staging memory

  virtual Event submit(Recording& recording, const Borrow& borrow);
  /// `source` may change as soon as it returns.
  virtual Event upload(const Word& destination, const Bytes& source);
  Event copy(const Word& destination, const Word& source, int64_t bytes);
  /// Host memory that the device can copy to and from, for one of the pieces of `in_parts`.
  std::shared_ptr<Memory> stage(int64_t bytes);
  /// Frees the memory that finished uploads went through.
  void release_staging();

  // For a backend with a `dlpack_device`. Another library's stream is one more queue, known by its
  // handle, and none of these makes the host wait.

  virtual int64_t stream() const;
  /// Work from now on begins after what `stream` has been given. Returns that moment.
  virtual Event follow(int64_t stream);
  /// What `stream` is given from now on begins after this queue's work so far.
  virtual void precede(int64_t stream);
  /// Work from now on begins after all that is on the device. It may be called anywhere.
  virtual void follow_all() noexcept {}

 protected:
  /// Calls `give`, alone, to hand the device the work that ends at `last().position + 1`.
  template <typename Give>
  Event enqueue(int64_t nanoseconds, const Give& give) {
    refuse_in_child();
    std::unique_lock lock(mutex_);
    try {
      give();
    } catch (...) {
      drain();  // nobody waits for work that fails to start, yet some of it may be running
      note_reached(++given_);
      throw;
    }
    return count(nanoseconds, lock);
  }

  /// Says that the host will want to know of this position apart from later ones.
  virtual void mark(int64_t /*position*/) {}
  /// Waits until the device is done with all that it was given.
  virtual void drain() noexcept {}

  Device& device_;

 private:
  void refuse_in_child() const;
  Event count(int64_t nanoseconds, std::unique_lock<Mutex>& lock);
  std::unique_ptr<Memory> take_staging(int64_t bytes);

  Mutex mutex_;
  std::deque<int64_t> piece_ends_;
  int64_t piece_nanoseconds_ = 0;

  Mutex staging_mutex_;
  std::multimap<int64_t, std::unique_ptr<Memory>> idle_staging_;  // by size
};

/// Calls `use` with each piece of `bytes` that is to be staged by itself, and with its offset.
template <typename Use>
void in_parts(const Bytes& bytes, const Use& use) {
  constexpr std::size_t most = 16 << 20;
  for (std::size_t done = 0; done < bytes.size(); done += most)
    use(static_cast<int64_t>(done),
        Bytes::borrow(bytes.data() + done, std::min(most, bytes.size() - done), nullptr));
}

/// With several threads, since one cannot keep up with a GPU's link.
void copy_bytes(std::byte* destination, const std::byte* source, int64_t bytes);

}  // namespace turnout

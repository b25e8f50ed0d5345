#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <utility>

#include "base/mutex.h"

namespace turnout {

class Timeline;

/// The end of one piece of work. Without a timeline it has always happened.
struct Event {
  Timeline* timeline = nullptr;
  int64_t position = 0;

  /// As far as the host has seen. It does not ask the device.
  bool is_past() const;
  /// Throws if the device is lost.
  void wait() const;
  /// Calls `action`, which must not throw, on the first thread that sees the event happen.
  void then(std::function<void()> action) const;
};

/// Counts pieces of work that finish in the order in which they were given, from 1.
class Timeline {
 public:
  Timeline() = default;
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  virtual ~Timeline() = default;

  /// The end of all that has been given so far.
  Event last() { return {this, given_}; }
  /// Asks the device how far it is, without waiting.
  void poll() { advance(given_, false); }

 protected:
  /// A position that the device has reached. If it `waits`, that is `wanted` or later.
  virtual int64_t progress(int64_t wanted, bool waits) = 0;

  void advance(int64_t wanted, bool waits);
  void note_reached(int64_t position);
  void drop_actions() { actions_.clear(); }
  bool has_actions() const { return action_count_ != 0; }

  std::atomic<int64_t> given_ = 0;

 private:
  friend Event;
  void run_actions();

  std::atomic<int64_t> reached_ = 0;
  Mutex mutex_;
  std::multimap<int64_t, std::function<void()>> actions_;
  std::atomic<std::size_t> action_count_ = 0;
};

inline bool Event::is_past() const { return !timeline || timeline->reached_ >= position; }

/// Waits for its event when it dies, so that what the work uses may be freed after it.
class Awaited {
 public:
  Awaited() = default;
  Awaited(Awaited&& other) noexcept : event(std::exchange(other.event, {})) {}
  Awaited& operator=(Awaited&& other) noexcept {
    std::swap(event, other.event);
    return *this;
  }
  ~Awaited() { wait_quietly(event); }

  /// A lost device uses nothing any more, and tells of its loss when a result is read.
  static void wait_quietly(const Event& event) noexcept;

  Event event;
};

}  // namespace turnout

#pragma once

#include <array>
#include <atomic>

namespace turnout {

constexpr std::size_t thread_slots = 16;

/// Below `thread_slots`, and different for threads that start one after another.
inline std::size_t thread_slot() {
  static std::atomic<std::size_t> next = 0;
  thread_local const std::size_t own = next++ % thread_slots;
  return own;
}

/// Copies of something that threads would otherwise fight over, each on cache lines of its own.
/// Threads may still share one.
template <typename Item>
class PerThread {
 public:
  Item& own() { return slots_[thread_slot()].item; }

  template <typename Visit>
  void for_each(const Visit& visit) {
    for (Slot& slot : slots_) visit(slot.item);
  }

 private:
  struct alignas(128) Slot {
    Item item;
  };
  std::array<Slot, thread_slots> slots_;
};

}  // namespace turnout

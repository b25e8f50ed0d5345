#pragma once

#include <atomic>
#include <cstdint>

namespace turnout::lazy {

/// Threads are numbered from 1, in the order in which they ask.
inline uint32_t thread_number() {
  static constinit std::atomic<uint32_t> last = 0;
  static constinit thread_local uint32_t own = 0;
  return own != 0 ? own : own = ++last;
}

/// What every evaluation writes is kept this many times over, each for the threads of one
/// remainder.
constexpr uint32_t stripe_count = 64;
inline uint32_t thread_stripe() { return thread_number() % stripe_count; }

}  // namespace turnout::lazy
